"""A plan says the same whether or not it is then written."""

import pytest

from tests.harness import PIPELINE

UNWRITABLE = {
    "reuses it through an anchor": "steps:\n- &one {key: one, commands: [pytest a, pytest b]}\n- {<<: *one, key: two}\n",
    "needs the key one-after": "steps:\n- {key: one, commands: [pytest a, pytest b, coverage report]}\n- {key: one-after, command: ls}\n",
}


@pytest.mark.parametrize("reason", UNWRITABLE)
def test_a_refusal_of_writing_is_part_of_the_plan(project, reason):
    project.write(PIPELINE, UNWRITABLE[reason])
    plain, diffed, written = (
        project.plan("--shards", 2, "--step", "one", *flags, status=1) for flags in ([], ["--diff"], ["--write"])
    )
    assert plain == diffed == written
    assert plain["status"] == "refused" and reason in plain["reason"]
    assert project.read() == UNWRITABLE[reason]
