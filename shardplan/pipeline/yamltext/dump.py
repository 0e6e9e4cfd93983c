"""Writes whole YAML values, such that each scalar means to any reader what it meant where it was read."""

from typing import Any

import yaml

from shardplan.pipeline.yamltext.spelling import Spelled, as_scalar
from shardplan.yamltree import Node


class Plain(str):
    """A scalar that was written with no quotes. Readers differ on `on` or `3.10`, so it is written the same way."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_plain(dumper: Any, value: Plain) -> Any:
    tag = dumper.resolve(yaml.ScalarNode, value, (True, False))
    return dumper.represent_scalar(tag, str(value))


def _represent_text(dumper: Any, value: str) -> Any:
    # A short word may be a number or a boolean to another reader, so only a phrase goes without quotes.
    is_a_plain_phrase = " " in value and value[0].isalpha() and as_scalar(value, in_flow=False) == value
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, style=None if is_a_plain_phrase else '"')


_Dumper.add_representer(Plain, _represent_plain)
_Dumper.add_representer(str, _represent_text)


def as_written(node: Node) -> Any:
    """The node's data with aliases and merges expanded, and with every scalar but null left as text."""
    real = node.real
    if real.kind == "map":
        return {key: as_written(value) for key, value in real.merged().items()}
    if real.kind == "list":
        return [as_written(item) for item in real.items]
    if real.style:
        return real.text
    return None if real.data() is None else Plain(real.text)


def dump(data: Any) -> str:
    """Block YAML, with no line folded."""
    return yaml.dump(_with_plain_keys(data), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**9)


def dump_flow(data: Any) -> Spelled:
    """Flow YAML, on one line."""
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 10**9, "default_flow_style": True}
    in_a_list = yaml.dump([_with_plain_keys(data)], Dumper=_Dumper, **options)
    return Spelled(in_a_list.strip()[1:-1])


def _with_plain_keys(data: Any) -> Any:
    if isinstance(data, list):
        return [_with_plain_keys(item) for item in data]
    if not isinstance(data, dict):
        return data
    return {Plain(key) if key.isidentifier() else key: _with_plain_keys(value) for key, value in data.items()}
