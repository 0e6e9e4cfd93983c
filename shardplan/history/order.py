"""Which build came first."""

import re
from collections.abc import Iterable


def in_build_order(builds: Iterable[str]) -> list[str]:
    """Oldest first. Build numbers and ISO dates are sorted; any other name keeps the place where it was added."""
    ordered = list(dict.fromkeys(builds))
    for pattern in (r"[0-9]+", r"[0-9]{4}-[0-9]{2}-[0-9]{2}.*"):
        places = [at for at, build in enumerate(ordered) if re.fullmatch(pattern, build)]
        names = sorted((ordered[at] for at in places), key=lambda name: (len(name) if name.isdigit() else 0, name))
        for at, name in zip(places, names, strict=True):
            ordered[at] = name
    return ordered
