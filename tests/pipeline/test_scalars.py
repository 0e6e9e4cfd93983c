from pathlib import Path

import pytest

from shardplan import yamltree as tree
from shardplan.pipeline.draft import Edited
from shardplan.pipeline.splice import splice


def edited(text, content_for):
    document = tree.parse(text, Path("p.yml"))
    nodes = document.root.merged()
    wanted = nodes | {"key": Edited(nodes["key"], content_for(nodes["key"]))}
    return splice(document, Edited(document.root, wanted)).text


@pytest.mark.parametrize(
    ("old", "text", "new"),
    [
        ("key: # note\n", "a", "key: a # note\n"),
        ("key:\n", "", 'key: ""\n'),
        ("key: 1\n", "1", 'key: "1"\n'),
        ("key: []\n", "", 'key: ""\n'),
        ("key: |\n\nnext: 1\n", "a", "key: a\n\nnext: 1\n"),
        ("key: 'a'\n", "a\rb", 'key: "a\\rb"\n'),
        ("key: &x # note\n  |\n  a\n", "a b\n", "key: &x # note\n  |\n  a b\n"),
    ],
)
def test_a_value_gets_new_text(old, text, new):
    assert edited(old, lambda node: text) == new


@pytest.mark.parametrize(
    ("old", "text", "new"),
    [
        ("key: |\n  a\n", "\u2028", 'key: "\\u2028a\\n"\n'),
        ("key: |\nnext: 1\n", "a", "key: a\nnext: 1\n"),
    ],
)
def test_text_is_put_at_the_start_of_a_literal_block(old, text, new):
    assert edited(old, lambda node: text + node.text) == new


def test_a_block_keeps_its_text_at_the_end_of_a_file_with_no_final_line_break():
    removed = edited("key:\n- |\n  a\n- b", lambda node: node.items[:1])
    assert removed == "key:\n- |\n  a\n"
    added = edited("key:\n- |\n  a", lambda node: [*node.items, "b"])
    assert added == "key:\n- |-\n  a\n- b"
