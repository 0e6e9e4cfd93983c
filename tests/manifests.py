"""Made-up manifests, for fixtures that take minutes."""

import json

from shardplan.model import command_id


def import_shard(project, build, shard, seconds, *, count=2, fixtures=None, workers=1, wall=None, **fields):
    """`seconds` are by test, with the fixtures that pytest booked to each."""
    command = project.step()["commands"][0]
    for test in seconds:
        project.write(test.partition("::")[0], "def test_x(): pass\n")
    manifest = {
        "shardplan_manifest": 4,
        "run": f"{build}-{shard}",
        "step": "tests",
        "build": str(build),
        "shard": shard,
        "count": count,
        "plan": "made-up",
        "command": command_id(command, 1),
        "commands": [{"id": command_id(command, 1), "command": command, "shards": list(range(count))}],
        "began": build,
        "exit_status": 0,
        "startup_s": 0,
        "seconds": wall or sum(seconds.values()),
        "tests": {test: ["passed", test_s] for test, test_s in seconds.items()},
        "fixtures": fixtures or {},
        "workers": workers,
        **fields,
    }
    project.write("manifest.json", json.dumps(manifest))
    project.run("import", "manifest.json", "--step", "tests")
