"""What the shell expands in a text: the commands that hide in its words, and the variables that it reads and sets."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise

from shardplan.commands.shell.structure import Call, calls
from shardplan.commands.shell.tokenizer import NAME, ShellSyntaxError, check_nesting, expansions, tokens

# An upload leaves a doubled backslash alone, so that one does not escape the dollar after it.
_PIPELINE_ESCAPE = re.compile(r"\\\\|[\\$]\$")

# `$$` is matched first, so that its second dollar starts nothing.
_REFERENCE = re.compile(rf"\$\$|\$\{{[#!]?({NAME})|\$({NAME})|\$\{{?([?!])")
# The subscript in `${X[i]}` and the offsets in `${X:i:n}` are arithmetic.
_SUBSCRIPT_AND_OFFSETS = re.compile(rf"\$\{{[#!]?{NAME}(\[[^\[\]]*\])?(:(?![-=+?])[^{{}}]*)?")
_SUBSCRIPT = re.compile(rf"[#!]?{NAME}\[([^\[\]]*)\]")
# A name that is no part of a number such as 0xff or 16#ff, and that is not merely assigned to.
_OPERAND = re.compile(rf"(?<![\w#$]){NAME}\b(?!\s*=(?!=))")
_PARENTHESIS_OR_OPERAND = re.compile(rf"\$?\(\(?|\)|{_OPERAND.pattern}")
_COMPARES_NUMBERS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")

_TARGET = re.compile(rf"({NAME})(?:$|\[|\+?=)")
_ASSIGNS_A_DEFAULT = re.compile(rf"({NAME})(?:\[[^\[\]]*\])?:?=")
_ARITHMETIC_WRITE = re.compile(
    rf"(?<![\w$])({NAME})(?=(?:\[[^\[\]]*\])?\s*(?:\+\+|--|(?:[-+*/%&|^]|<<|>>)?=(?!=)))|(?:\+\+|--)\s*({NAME})"
)
_NAMED_DESCRIPTOR = re.compile(rf"\{{({NAME})\}}")
# The letters of each builtin's options that take a value.
_TAKE_A_VALUE = {"read": "adinNptu", "mapfile": "dnOsuCc", "readarray": "dnOsuCc", "printf": "v", "wait": "p"}


def substitutions(text: str, *, interpolated: bool = True) -> list[str]:
    """The commands in each outermost `$( )`, backtick pair, `<( )` and `>( )`, in order and as written."""
    found = []
    for expansion in expansions(_with_shell_dollars(text, interpolated)):
        body = text[expansion.start : expansion.end].strip()
        if expansion.kind == "commands":
            found.append(body)
        elif expansion.kind == "backticks":
            escapable = r"`\\"
            if expansion.in_double_quotes:
                escapable += '"'
            if not interpolated:
                escapable += "$"
            found.append(re.sub(rf"\\([{escapable}])", r"\1", body))
    return found


def variables_read(text: str, *, interpolated: bool = True) -> set[str]:
    """Names, with "?" and "!" for `$?` and `$!`. Positional parameters are left out.

    Quotes hide nothing here, because a child shell or a `trap` may read what is inside them.
    """
    text = _with_shell_dollars(text, interpolated)
    code = _without_comments(text)
    names = _read_in_double_parentheses(code)
    for reference in _REFERENCE.finditer(code):
        names.update(filter(None, reference.groups()))
    for subscript, offsets in _SUBSCRIPT_AND_OFFSETS.findall(code):
        names.update(_OPERAND.findall(subscript + offsets))
    for call in calls(text):
        for expression in _expressions_without_dollar(call):
            names.update(_OPERAND.findall(expression))
    return names


def variables_written(text: str, *, interpolated: bool = True) -> set[str]:
    """In the calling shell or in a subshell. An assignment in front of a command is that command's alone.

    A name that is only known at run time is not found.
    """
    targets = _targets(_with_shell_dollars(text, interpolated), depth=0, seen=set())
    return {found[1] for found in map(_TARGET.match, targets) if found}


def _with_shell_dollars(text: str, interpolated: bool) -> str:
    """Turns each `$$` and `\\$` of pipeline text into one `$`. A `%` pads it, so that no offset moves."""
    if not interpolated:
        return text
    return _PIPELINE_ESCAPE.sub(lambda escape: "%$" if escape[0].endswith("$") else escape[0], text)


def _without_comments(text: str) -> str:
    pieces = []
    at = 0
    for token in tokens(text):
        if token.kind == "comment":
            pieces.append(text[at : token.start])
            at = token.end
    pieces.append(text[at:])
    return "".join(pieces)


def _read_in_double_parentheses(code: str) -> set[str]:
    names = set()
    is_arithmetic = [False]  # For the top level, and for each parenthesis that is open.
    for part in _PARENTHESIS_OR_OPERAND.findall(code):
        if part.endswith("(("):
            is_arithmetic += [True, True]
        elif part == "$(":
            is_arithmetic.append(False)
        elif part == "(":
            is_arithmetic.append(is_arithmetic[-1])
        elif part == ")":
            if len(is_arithmetic) > 1:
                is_arithmetic.pop()
        elif is_arithmetic[-1]:
            names.add(part)
    return names


def _expressions_without_dollar(call: Call) -> Iterator[str]:
    """The other places in a call where a bare name stands for a variable."""
    yield from map(_subscript_of, call.assignments)
    if call.program == "let":
        yield from call.words[1:]
    if call.program in ("[[", "[", "test"):
        for left, right in pairwise(call.words):
            if left == "-v":
                yield right
            elif call.program == "[[" and (left in _COMPARES_NUMBERS or right in _COMPARES_NUMBERS):
                operand = right if left in _COMPARES_NUMBERS else left
                if "$" not in operand:
                    yield operand


def _subscript_of(element: str) -> str:
    subscript = _SUBSCRIPT.match(element)
    return subscript[1] if subscript else ""


def _targets(text: str, depth: int, seen: set[str]) -> Iterator[str]:
    """Each word, such as `A`, `A=1` or `A[0]+=1`, that stands where the shell sets the variable that it names."""
    # `eval "$(a)"` leads to `a` by two paths, so nested ones would double the work at each level.
    if text in seen:
        return
    seen.add(text)
    check_nesting(depth)

    for keyword, variable in pairwise(tokens(text)):
        if keyword.kind == "keyword" and keyword.text in ("for", "select"):
            yield variable.text

    # The `(( ))` command and loop header are noted as arithmetic expansions too.
    for expansion in expansions(text):
        body = text[expansion.start : expansion.end]
        if expansion.kind == "arithmetic":
            yield from _targets_of_arithmetic(body)
        elif expansion.kind == "parameter":
            yield from _targets_of_arithmetic(_subscript_of(body))
            if default := _ASSIGNS_A_DEFAULT.match(body):
                yield default[1]

    for commands in substitutions(text, interpolated=False):
        yield from _targets(commands, depth + 1, seen)

    for call in calls(text):
        for redirection in call.redirections:
            yield from _NAMED_DESCRIPTOR.findall(redirection.operator)
        if not call.words:
            for assignment in call.assignments:
                yield assignment
                yield from _targets_of_arithmetic(_subscript_of(assignment))
        elif words := list(dropwhile(lambda word: word in ("command", "builtin"), call.words)):
            yield from _targets_of_builtin(words[0], words[1:])
            # Until its variables are expanded, such code need not be valid shell.
            with suppress(ShellSyntaxError):
                yield from _targets(_code_run_later(words[0], words[1:]), depth + 1, seen)


def _targets_of_arithmetic(expression: str) -> list[str]:
    return [assigned or stepped for assigned, stepped in _ARITHMETIC_WRITE.findall(expression)]


def _targets_of_builtin(name: str, words: Sequence[str]) -> list[str]:
    options, operands = _options_and_operands(name, words)
    if name in ("export", "declare", "typeset", "local", "readonly", "unset"):
        if "f" in options or "F" in options:
            return []  # The names are those of functions.
        if "p" in options and name in ("declare", "typeset"):
            return []  # It only prints.
        if "n" in options and name in ("declare", "typeset", "local"):
            # A write to a name reference sets the variable that it names.
            return operands + [operand.partition("=")[2] for operand in operands]
        return operands

    if name == "let":
        return _targets_of_arithmetic(" , ".join(words))
    if name == "read":
        return [options["a"]] if "a" in options else operands or ["REPLY"]
    if name in ("mapfile", "readarray"):
        return operands[:1] or ["MAPFILE"]
    if name in ("printf", "wait"):
        return [options.get(_TAKE_A_VALUE[name], "")]
    if name == "getopts":
        return [*words[1:2], "OPTARG", "OPTIND"]
    if name == "[[" and "=~" in words:
        return ["BASH_REMATCH"]
    return []


def _code_run_later(name: str, words: Sequence[str]) -> str:
    """The text that `eval` or `trap` runs in this same shell."""
    if name == "eval":
        return " ".join(words)
    if name == "trap":
        _, operands = _options_and_operands(name, words)
        return "".join(operands[:1])
    return ""


def _options_and_operands(builtin: str, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The options are by letter, with the value of each that takes one."""
    options: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            break
        if not word.startswith(("-", "+")):
            return options, [word, *remaining]
        for index, letter in enumerate(word[1:], start=1):
            if letter in _TAKE_A_VALUE.get(builtin, ""):
                options[letter] = word[index + 1 :] or next(remaining, "")
                break
            options[letter] = ""
    return options, list(remaining)
