"""Names that stay the same between a pipeline, its jobs and their logs."""

import hashlib
import re
from functools import lru_cache


@lru_cache(maxsize=8192)
def command_name(text: str) -> str:
    """A command as a job shows it: after interpolation, and after a generator has changed its quotes."""
    return " ".join(text.replace("\\\n", " ").replace("$$", "$").replace("\\$", "$").replace("'", '"').split())


def command_id(text: str, nth: int) -> str:
    """The id in timing markers, plans and manifests."""
    return hashlib.sha256(f"{nth} {command_name(text)}".encode(errors="replace")).hexdigest()[:8]


def without_shard_number(label: str) -> str:
    return re.sub(r"\s*(\(%[Nn](/%t)?\)|%[Nn](/%t)?)", "", label)


def key_from_label(label: str) -> str:
    """The key of a step that has none."""
    words = re.sub(r":[\w+-]+:", " ", without_shard_number(label))
    return re.sub(r"[\W_]+", "-", words.lower()).strip("-") or re.sub(r"\W+", "-", label).strip("-")
