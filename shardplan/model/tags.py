"""Buildkite's `key=value` tags, which describe agents and choose among them."""

from collections.abc import Iterable


def tags_in(written: Iterable[str]) -> dict[str, str]:
    tags = {}
    for tag in written:
        key, _, value = tag.partition("=")
        tags[key] = value
    return tags
