"""How a text is put together: its calls, its statements, and what joins or encloses them."""

import re
from dataclasses import dataclass, field, replace

from shardplan.commands.shell.tokenizer import CLOSER_OF, LOOPS, NAME, Redirection, Token, redirection_at, tokens

_ASSIGNMENT = re.compile(rf"{NAME}(?:\[.*\])?\+?=", re.DOTALL)
_PIPES = ("|", "|&")


@dataclass(frozen=True)
class Call:
    """One simple command, `[[ ]]` or `(( ))`."""

    assignments: tuple[str, ...]
    words: tuple[str, ...]
    in_subshell: bool = False  # It is inside `( )`.
    piped_into: bool = False  # It is the first call after a `|`.
    redirections: tuple[Redirection, ...] = ()  # Its own, then those of the constructs around it.
    function: str = ""  # The innermost function whose body holds it.
    start: int = field(default=0, compare=False)  # Its offset in the text.

    # These are for a reader that knows where the text is from.
    file: str = field(default="", compare=False)
    line: int = field(default=1, compare=False)
    is_reached: bool = field(default=True, compare=False)

    @property
    def program(self) -> str:
        return self.words[0] if self.words else ""


def calls(text: str) -> list[Call]:
    """In the order written, less those inside substitutions. A redirection with no command is no call."""
    collector = _Collector(text)
    for token in tokens(text):
        collector.take(token)
    collector.end_command()
    return collector.calls


class _Collector:
    def __init__(self, text: str) -> None:
        self.text = text
        self.calls: list[Call] = []
        self.words: list[Token] = []
        self.redirections: list[Redirection] = []
        self.after_pipe = False
        self.defining = ""  # The function whose body comes next.
        self.function = ""
        self.command_start = 0  # How many calls come before the present command, which may be a whole construct.
        self.outer: list[tuple[str, int]] = []  # The last two, as they were when each open construct began.

    def take(self, token: Token) -> None:
        if token.kind == "word":
            self.words.append(token)
        elif token.kind == "redirect":
            if redirection := redirection_at(self.text, token.start):
                self.redirections.append(redirection)
        elif token.kind not in ("comment", "pattern"):
            self.end_command()
            self._follow(token)

    def end_command(self) -> None:
        if self.words:
            self.calls.append(self._call())
            self.words = []
            self.after_pipe = False
            self.defining = ""
        if self.redirections:
            # What is written after a construct, as in `{ a; b; } > log`, holds for each call in it.
            for at in range(self.command_start, len(self.calls)):
                call = self.calls[at]
                self.calls[at] = replace(call, redirections=(*call.redirections, *self.redirections))
            self.redirections = []
        self.command_start = len(self.calls)

    def _follow(self, token: Token) -> None:
        if token.kind == "function":
            self.defining = token.text
        elif len(token.inside) < len(self.outer):
            self.function, self.command_start = self.outer.pop()
        elif token.text in CLOSER_OF:
            self.outer.append((self.function, self.command_start))
            self.function = self.defining or self.function
            self.defining = ""
        elif token.text in _PIPES:
            self.after_pipe = True

    def _call(self) -> Call:
        words = _without_time(self.words)
        assignment_count = 0
        for word in words:
            # The match is on the text as written, since a quoted "A=1" names a program.
            if not _ASSIGNMENT.match(self.text, word.start, word.end):
                break
            assignment_count += 1
        texts = tuple(word.text for word in words)
        return Call(
            assignments=texts[:assignment_count],
            words=texts[assignment_count:],
            in_subshell=")" in words[0].inside,
            piped_into=self.after_pipe,
            function=self.defining or self.function,
            start=words[0].start,
        )


def _without_time(words: list[Token]) -> list[Token]:
    """Drops bash's `time` and `time -p`. With any other option, it is the program of that name."""
    if words[0].text != "time":
        return words
    timed = words[1:]
    if timed and timed[0].text == "-p":
        timed = timed[1:]
    if not timed or timed[0].text.startswith("-"):
        return words
    return timed


def function_names(text: str) -> list[str]:
    """The functions that the text defines, in order."""
    return [token.text for token in tokens(text) if token.kind == "function"]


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
    return [token.text for token in tokens(text) if token.kind == "operator" and not (top_level and token.inside)]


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


def needs_a_line_of_its_own(text: str) -> bool:
    """Whether a `;` or a `)` could not follow it on its line."""
    return "#" in text or "\n" in text or text.endswith(("&", ";"))


def in_subshell(text: str) -> str:
    if needs_a_line_of_its_own(text):
        return f"(\n{text}\n)"
    return f"( {text} )"


def _needs_more(token: Token) -> bool:
    if token.kind == "operator":
        return token.text in ("&&", "||", *_PIPES)
    return token.kind == "function"


def _starts_command(token: Token) -> bool:
    return token.kind in ("word", "function") or token.text in (*CLOSER_OF, "!", "time")


def _last_token(text: str) -> Token | None:
    """The last that is neither a comment nor a line end."""
    for token in reversed(tokens(text)):
        is_line_end = token.kind == "operator" and token.text == "\n"
        if token.kind != "comment" and not is_line_end:
            return token
    return None
