"""A step whose two shards share work. Jobs run one after another, so the first takes all that it may."""

import json
import re

from tests.runtime.step import SOURCE, VALIDATE, Step


def claimed(name, owner, command=None):
    return f'if ! shardplan_skips {name} {owner}; then {command or f"echo {name} >>$RAN"}; shardplan_ran "$?"; fi'


def outcomes(job):
    return dict(re.findall(r"^shardplan claim (\w+) shard \d/2 retry \d: (\w+) \(", job.output, re.M))


def record(job):
    (path,) = (job.folder / "shardplan-manifests").glob("*-claims*.json")
    return json.loads(path.read_text())


class SharedStep(Step):
    def __init__(self, folder):
        super().__init__(folder)
        self.features.add("share")
        self.entry.update(takers=[0, 1], order=["tests/test_b.py", "tests/test_a.py"])
        self.store = folder / "store"
        self.env.update(SHARDPLAN_SHARE=str(self.store), BUILDKITE_BUILD_ID="b-7", BUILDKITE_STEP_ID="s-1")

    def whole(self, name, owner, command=None, **fields):
        """Plans a whole command, and returns its line."""
        self.plan["commands"].append({"id": name, "command": name, "shards": [owner], "takers": [0, 1], **fields})
        return claimed(name, owner, command)

    def lines(self, index, *lines, retry=0, joiner="\n", **env):
        script = joiner.join([VALIDATE, SOURCE, *lines])
        return self.run(script, **{**self.index(index), "BUILDKITE_RETRY_COUNT": str(retry), **env})

    def pytest(self, index, command="pytest tests", **options):
        return self.lines(index, claimed("c1", "0,1", f"( shardplan_split c1 0,1 || exit; {command} )"), **options)
