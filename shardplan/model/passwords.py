"""The password in the URL of a store of claims."""

import re

from shardplan.model.names import STORE

# All that stands before the last `@` counts, since a password may itself hold `@` or `/`.
_CREDENTIALS = r"(?P<scheme>(?i:rediss?)://)(?P<credentials>\S+)@"
_IN_ANY_URL = re.compile(_CREDENTIALS)
_IN_THE_STORES_URL = re.compile(rf"(?P<name>{STORE}[\"']?\s*[=:][\s\"']*){_CREDENTIALS}")
# A user name, and a password that the job's shell takes from a variable or a command.
_FILLED_IN_BY_THE_JOB = re.compile(r"[\w.-]*:[\"']?(\$\$|\\\$)(\w+|\{\w+\}|\(.*\))[\"']?")
_HIDDEN = "[password]"


def has_password(url: str) -> bool:
    return bool(_IN_ANY_URL.match(url.strip()))


def assigns_password(text: str) -> bool:
    """Whether a command, or a container's `NAME=value`, spells out the store's password."""
    if STORE not in text:
        return False
    assignments = _IN_THE_STORES_URL.finditer(text)
    return any(not _FILLED_IN_BY_THE_JOB.fullmatch(found["credentials"]) for found in assignments)


def without_passwords(text: str) -> str:
    """Hides that of every Redis URL."""
    return _IN_ANY_URL.sub(rf"\g<scheme>{_HIDDEN}@", text)


def without_the_stores_password(text: str) -> str:
    """Hides it where the text gives the variable its value."""
    if not assigns_password(text):
        return text
    return _IN_THE_STORES_URL.sub(rf"\g<name>\g<scheme>{_HIDDEN}@", text)
