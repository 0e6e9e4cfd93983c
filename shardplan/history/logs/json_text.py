"""Parses JSON, and names the line of a fault."""

import json
from typing import Any

from shardplan.errors import InputError


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        message = f"is cut off or is not valid JSON ({error.msg})"
        raise InputError(message, place=f"{name}:{error.lineno}", hint="Get the file again.") from error
    except (RecursionError, ValueError) as error:
        raise InputError("nests too deeply or holds a huge number", place=name, hint="Name a timing file.") from error
