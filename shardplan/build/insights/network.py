"""A build as plain numbers, with an agent for every job. Its parts are numbered as `BuildGraph` numbers them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Spans = Mapping[int, float]  # How long each part takes from when it is ready: its wait, and then its slowest job.


@dataclass(frozen=True)
class Network:
    after: Sequence[tuple[int, ...]]  # For each part, those that it waits for.
    order: Sequence[int]  # Each part comes after all that it waits for.

    def starts(self, spans: Spans) -> list[float]:
        """When each part is ready."""
        starts = [0.0] * len(self.after)
        for part in self.order:
            starts[part] = max((starts[earlier] + spans[earlier] for earlier in self.after[part]), default=0.0)
        return starts

    def tails(self, spans: Spans) -> list[float]:
        """How long the build must go on after each part has ended."""
        tails = [0.0] * len(self.after)
        for part in reversed(self.order):
            for earlier in self.after[part]:
                tails[earlier] = max(tails[earlier], spans[part] + tails[part])
        return tails

    def longest_through(self, spans: Spans) -> list[float]:
        """For each part, the length of the longest path that it is on."""
        starts = self.starts(spans)
        tails = self.tails(spans)
        return [starts[part] + spans[part] + tails[part] for part in range(len(self.after))]

    def finish_s(self, spans: Spans) -> float:
        return max((start + spans[part] for part, start in enumerate(self.starts(spans))), default=0.0)
