"""Finds the variables that a text may read.

Quotes hide nothing here, because a child shell or a `trap` may read what is inside them.
"""

import re

from shardplan.commands.shell.commands import calls
from shardplan.commands.shell.expansions import with_shell_dollars
from shardplan.commands.shell.syntax import NAME, Call
from shardplan.commands.shell.tokenizer import tokens

# `$$` is matched first, so that its second dollar starts nothing.
_REFERENCE = re.compile(rf"\$\$|\$\{{[#!]?({NAME})|\$({NAME})|\$\{{?([?!])")
# The subscript in `${X[i]}` and the offsets in `${X:i:n}` are arithmetic.
_SUBSCRIPT_AND_OFFSETS = re.compile(rf"\$\{{[#!]?{NAME}(\[[^\[\]]*\])?(:(?![-=+?])[^{{}}]*)?")
_ASSIGNED_SUBSCRIPT = re.compile(rf"{NAME}(\[[^\[\]]*\])")
# A name that is no part of a number such as 0xff or 16#ff, and that is not merely assigned to.
_OPERAND = re.compile(rf"(?<![\w#$]){NAME}\b(?!\s*=(?!=))")
_PARENTHESIS_OR_OPERAND = re.compile(rf"\$?\(\(?|\)|{_OPERAND.pattern}")
_COMPARES_NUMBERS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def variables_read(text: str, *, interpolated: bool = True) -> set[str]:
    """Names, with "?" and "!" for `$?` and `$!`. Positional parameters are left out."""
    text = with_shell_dollars(text, interpolated=interpolated)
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
    is_arithmetic = [False]  # for the top level, and for each parenthesis that is open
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


def _expressions_without_dollar(call: Call) -> list[str]:
    """The other places in a call where a bare name stands for a variable."""
    found = []
    for assignment in call.assignments:
        if element := _ASSIGNED_SUBSCRIPT.match(assignment):
            found.append(element[1])
    program = call.words[0] if call.words else ""
    if program == "let":
        found += call.words[1:]
    if program in ("[[", "[", "test"):
        for index, word in enumerate(call.words):
            if word == "-v":
                found += call.words[index + 1 : index + 2]
            elif word in _COMPARES_NUMBERS and program == "[[":
                neighbours = (call.words[index - 1], *call.words[index + 1 : index + 2])
                found += [neighbour for neighbour in neighbours if "$" not in neighbour]
    return found
