"""The Buildkite plugins that steps use, ours among them."""

import re
from collections.abc import Iterator
from typing import Any

from shardplan.yamltext.tree import Document, Node


def plugins_in(given: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for plugin in given if isinstance(given, list) else [given or {}]:
        for name, options in plugin.items() if isinstance(plugin, dict) else [(plugin, None)]:
            yield str(name), options if isinstance(options, dict) else {}


def is_ours(name: str, options: dict[str, Any]) -> bool:
    """A vendored copy may have any name."""
    by_options = name.startswith((".", "file:")) and (options.get("mode") or {"pipeline", "budget"} <= options.keys())
    return bool(by_options or re.search(r"(^|/)shardplan[^/]*/?(#.*)?$", name))


def our_steps(document: Document) -> Iterator[tuple[Node, dict[str, Any]]]:
    """Each step that runs our plugin, with the plugin's options."""
    pending = [document.root] if document.root else []
    while pending:
        node = pending.pop()
        fields = node.merged()
        pending += reversed([fields["steps"]] if "steps" in fields else node.real.items)
        used = plugins_in(fields["plugins"].data()) if "plugins" in fields else ()
        yield from ((node, options) for name, options in used if is_ours(name, options))
