"""A stand-in for vLLM's generator: it picks steps by `git diff`, joins commands as that does, and writes a file."""

import subprocess
import sys
from pathlib import Path

import yaml


def prepared(commands):
    lines = []
    for number, command in enumerate(commands, 1):
        preview = command[:80].replace("'", "").replace('"', "").replace("$", "")
        lines += [f'echo "+++ :test_tube: Command ({number}/{len(commands)}): {preview}"', command.replace("'", '"')]
    return ["cd tests", *lines]


def expanded(step, is_wanted):
    key = step.get("key") or step["label"].lower().replace(" ", "-").replace(".", "-")
    shared = {name: step[name] for name in ("label", "parallelism", "depends_on") if name in step}
    steps = [{**shared, "key": key, "commands": prepared(step["commands"])}]
    if "mirror" in step:
        joined = " && ".join(prepared(step["commands"]))
        env = {**step["mirror"]["amd"].get("env", {}), "VLLM_TEST_COMMANDS": joined}
        steps.append({**shared, "key": f"amd-{key}", "command": "bash run-amd-test.sh", "env": env})
    if not is_wanted:
        steps = [{"block": "Run it", "key": f"block-{key}", "depends_on": []}] + [
            each | {"depends_on": [f"block-{key}"]} for each in steps
        ]
    return steps


def main(output):
    subprocess.run(["git", "add", "."], check=True)
    changed = subprocess.check_output(["git", "diff", "--name-only", "HEAD"], text=True).split()
    print("changed files:", changed)
    groups = []
    for path in sorted(Path(".buildkite/test_areas").glob("*.yaml")):
        area = yaml.safe_load(path.read_text())
        steps = []
        for step in area["steps"]:
            if not step.get("left_out"):
                steps += expanded(step, is_wanted=str(path) in changed or not step.get("optional"))
        groups.append({"group": area["group"], "steps": steps})
    Path(output).write_text(yaml.safe_dump({"steps": groups}))


if __name__ == "__main__":
    main(sys.argv[1])
