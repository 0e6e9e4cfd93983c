"""Whether a statement of a script runs every time, or only for some of the script's arguments."""

import re

_BRANCHES = re.compile(r"\b(if|case|while|until)\b|\|\||\$.*&&|\] *&&|\bfor\b[^;\n]*\$")
# These choose nothing: they ignore a failure, or end the script with it.
_HANDLES_A_FAILURE = re.compile(r"\|\|\s*(true|:|exit [1-9]\d*)(?=\s*($|[;\n)]))")
_LEAVES_WITHOUT_FAILING = re.compile(r"\b(exit|return)\b(?! +[1-9])|\bexec +[^\d<>]")


def is_conditional(statement: str) -> bool:
    return bool(_BRANCHES.search(_HANDLES_A_FAILURE.sub("", statement)))


def may_skip_the_rest(statement: str) -> bool:
    return is_conditional(statement) and bool(_LEAVES_WITHOUT_FAILING.search(statement))


def starts_with_a_condition(statement: str) -> bool:
    return bool(re.match(r"\s*(if|case|test|\[\[?)\s", statement))
