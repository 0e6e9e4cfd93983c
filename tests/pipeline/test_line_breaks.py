from itertools import cycle
from pathlib import Path

import pytest

from shardplan import yamltree as tree
from shardplan.errors import InputError
from shardplan.pipeline.draft import Draft, Edited
from shardplan.pipeline.splice import splice

LINES = ["list:", "  # about a", "  - a", "  - b", "script: |", "  one", "", "  two", "last: 1"]


@pytest.mark.parametrize(
    "breaks", [["\n"], ["\r\n"], ["\r"], ["\x85"], ["\u2028"], ["\u2029"], ["\n", "\r\n"], ["\r\n", "\n", "\r", "\x85"]]
)
def test_edits_hold_with_any_line_break(breaks):
    text = "".join(line + line_break for line, line_break in zip(LINES[:-1], cycle(breaks))) + LINES[-1]
    document = tree.parse(text, Path("p.yml"))
    nodes = document.root.merged()
    script = nodes["script"].text
    draft = Draft(document.root)
    draft.put(Edited(nodes["list"], ["first", nodes["list"].items[0]]))
    draft.set(document.root, "script", script.replace("two", "new\ntwo"))
    draft.set(document.root, "key", 2, before="script")
    draft.set(document.root, "last", ["x"])
    result = splice(document, draft.wanted(document.root)).text
    expected = {"list": ["first", "a"], "key": 2, "script": script.replace("two", "new\ntwo"), "last": ["x"]}
    assert tree.parse(result, document.path).root.data() == expected
    assert set(result) & set("\r\x85\u2028\u2029") == set("".join(breaks)) - {"\n"}


def test_the_last_line_goes_with_its_own_break():
    document = tree.parse("a: 1\r\nb: 2\r\nc: 3\nd: 4", Path("p.yml"))
    draft = Draft(document.root)
    draft.remove(document.root, "d")
    assert splice(document, draft.wanted(document.root)).text == "a: 1\r\nb: 2\r\nc: 3"


def test_a_control_character_is_placed_by_any_line_break():
    with pytest.raises(InputError, match=r"p.yml:3: holds a control character"):
        tree.parse("a: 1\rb: 2\x85c: \x01", Path("p.yml"))
