"""The runner's command line, and how many names fit on it."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shardplan.errors import InputError
from shardplan.files import MIB
from shardplan.run.execution.listing import Listing

PLACEHOLDER = "{}"
_PLAIN_PATH = re.compile(r"[\w./@+-]+")
_POINTER_BYTES = 8  # The system counts one for each argument and each variable.
_LARGEST_ARG_MAX = 2 * MIB  # Linux's usual limit. With an unlimited stack, it reports more than it allows.


@dataclass(frozen=True)
class RunnerLine:
    before: tuple[str, ...]
    after: tuple[str, ...]

    @classmethod
    def parse(cls, words: Sequence[str]) -> "RunnerLine":
        if words.count(PLACEHOLDER) != 1 or words[0] == PLACEHOLDER:
            message = "the runner's line needs a program, and then one {} as a word of its own"
            hint = """Write -- go test {}, or for a shell, -- sh -c 'go test "$@"' sh {}"""
            raise InputError(message, hint=hint)
        at = words.index(PLACEHOLDER)
        return cls(tuple(words[:at]), tuple(words[at + 1 :]))

    @property
    def program(self) -> str:
        """For messages and manifests. A first word that is no plain path may be a whole line, with its secrets."""
        return self.before[0] if _PLAIN_PATH.fullmatch(self.before[0]) else "the runner"

    def with_words(self, words: Iterable[str]) -> list[str]:
        return [*self.before, *words, *self.after]

    def refuse_options(self, listing: Listing) -> None:
        """A name that the runner took for an option would not run, and could keep the others from running."""
        if "--" in self.before:
            return
        for word in listing.values():
            if word.startswith("-"):
                raise InputError(f"the runner would read the name {word!r} as an option", hint="Put -- before {}.")

    def batches(self, groups: Iterable[Listing]) -> list[Listing]:
        """As few as the system allows, and none for no names. A group stays in one batch."""
        variables = [f"{name}={value}" for name, value in os.environ.items()]
        limit = min(os.sysconf("SC_ARG_MAX"), _LARGEST_ARG_MAX)
        # Half is left free, for a runner that passes the names on with more arguments and variables.
        room = (limit - sum(map(_bytes_taken, self.with_words(variables)))) // 2
        batches: list[Listing] = []
        taken = 0
        for group in groups:
            needed = sum(map(_bytes_taken, group.values()))
            if not batches or taken + needed > room:
                batches.append({})
                taken = 0
            batches[-1].update(group)
            taken += needed
        return batches


def _bytes_taken(word: str) -> int:
    return len(os.fsencode(word)) + 1 + _POINTER_BYTES
