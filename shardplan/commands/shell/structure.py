"""Answers questions about how a text's statements are put together."""

from shardplan.commands.shell.syntax import CLOSER_OF, CONTINUERS, LOOPS, Token
from shardplan.commands.shell.tokenizer import tokens


def statements(text: str, separators: tuple[str, ...] = ("\n",)) -> list[tuple[int, int]]:
    """The spans of the top-level statements, without comments."""
    spans: list[tuple[int, int]] = []
    current: list[Token] = []
    for token in tokens(text):
        if token.kind == "comment":
            continue
        is_separator = token.kind == "operator" and token.text in separators and not token.inside
        if not is_separator:
            current.append(token)
        elif current and not _needs_more(current[-1]):
            spans.append((current[0].start, current[-1].end))
            current = []
    if current:
        spans.append((current[0].start, current[-1].end))
    return spans


def operators(text: str, *, top_level: bool = False) -> list[str]:
    found = [token for token in tokens(text) if token.kind == "operator"]
    if top_level:
        return [token.text for token in found if not token.inside]
    return [token.text for token in found]


def is_unfinished(text: str) -> bool:
    """Whether the shell would read on into the next line."""
    last = _last_token(text)
    if last and _needs_more(last):
        return True
    final_backslashes = len(text) - len(text.rstrip("\\"))
    return final_backslashes % 2 == 1


def ends_in_background(text: str) -> bool:
    last = _last_token(text)
    return last is not None and last.kind == "operator" and last.text == "&"


def is_compound(text: str) -> bool:
    """Whether it is more than one pipeline."""
    if len(statements(text, ("\n", ";"))) > 1:
        return True
    top_level = operators(text, top_level=True)
    return "&&" in top_level or "||" in top_level


def is_sequence(text: str) -> bool:
    """Whether it needs `-e` to stop at a failure: statements that follow one another, at any depth, or a loop."""
    after_command = False
    after_separator = False
    for token in tokens(text):
        if token.kind in ("comment", "redirect"):
            continue
        if token.kind == "keyword" and token.text in LOOPS:
            return True
        if token.kind == "operator" and token.text in (";", "\n"):
            after_separator = after_command
        elif after_separator and _starts_command(token):
            return True
        else:
            after_command = token.kind == "word" or token.text in CLOSER_OF.values()
            after_separator = False
    return False


def unwrap(text: str, opener: str) -> str | None:
    """What is inside `( ... )` or `{ ...; }`, if that pair encloses the whole text."""
    found = tokens(text)
    if len(found) < 3:
        return None
    first, *middle, last = found
    if first.kind not in ("keyword", "operator") or first.text != opener or last.text != CLOSER_OF[opener]:
        return None
    if not all(token.inside for token in middle):
        return None
    body = text[first.end : last.start].strip()
    if opener == "{":
        return body.removesuffix(";").rstrip()
    return body


def _needs_more(token: Token) -> bool:
    return token.kind == "function" or (token.kind == "operator" and token.text in CONTINUERS)


def _starts_command(token: Token) -> bool:
    return token.kind in ("word", "function") or token.text in CLOSER_OF or token.text in ("!", "time")


def _last_token(text: str) -> Token | None:
    """The last that is neither a comment nor a line end."""
    for token in reversed(tokens(text)):
        is_line_end = token.kind == "operator" and token.text == "\n"
        if token.kind != "comment" and not is_line_end:
            return token
    return None


def needs_a_line_of_its_own(text: str) -> bool:
    """Whether a `;` or a `)` could not follow it on its line."""
    return "#" in text or "\n" in text or text.endswith(("&", ";"))


def in_subshell(text: str) -> str:
    if needs_a_line_of_its_own(text):
        return f"(\n{text}\n)"
    return f"( {text} )"
