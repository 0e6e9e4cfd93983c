"""Builds steps, with their checkouts, from the pieces in pieces.yml."""

import json
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.harness import PIPELINE, SETTINGS

KINDS = yaml.safe_load(Path(__file__).with_name("pieces.yml").read_text())
PIECES = {name: piece for pieces in KINDS.values() for name, piece in pieces.items()}
SHAPES = ("list", "script", "flow", "group", "anchor", "crlf")
TIMINGS = "timings.csv"

# Most pieces are ordinary ones, since a single piece that must be refused leaves nothing to compare.
_ORDINARY_SHARE = 0.8
_EVERY_CHECKOUT = {
    "bin/go": 'echo "$*" >> "$RAN"\nif [ "$2" = "$FAILING" ]; then echo FAIL; exit 1; fi\necho PASS',
    "publish": 'echo "publish $*" >> "$RAN"',
}
_PYTEST_FILE = """import os, pytest
@pytest.mark.parametrize("name", ["@1", "@2"])
def test_it(name):
    print(__name__, name, file=open(os.environ["RAN"], "a"))
    assert name != os.environ["FAILING"]
"""


@dataclass
class Case:
    """One step. Nothing in it says which test fails, so one plan serves for a green build and a red one."""

    shape: str = "list"
    shell: str = "bash"
    shards: int = 2
    heals: bool = False  # The test that fails does so only in a job's first attempt.
    pieces: list = field(default_factory=list)
    tests: list = field(default_factory=list)
    first: list = field(default_factory=list)
    commands: list = field(default_factory=list)
    last: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    files: dict = field(default_factory=lambda: dict(_EVERY_CHECKOUT))

    def add(self, name):
        """Leaves the piece out if another has one of its files."""
        prefix = f"p{len(self.pieces)}"
        text = json.dumps(_with_pytest_files(PIECES[name]) if name in KINDS["pytest"] else PIECES[name])
        piece = json.loads(text.replace("@n", prefix).replace("@1", f"{prefix}a").replace("@2", f"{prefix}b"))
        if self.files.keys() & piece.get("files", {}).keys():
            return
        self.pieces.append(name)
        self.tests += [prefix + letter for mark, letter in (("@1", "a"), ("@2", "b")) if mark in text]
        self.first += piece.get("first", [])
        self.commands += piece.get("commands", [])
        self.last += piece.get("last", [])
        self.env |= piece.get("env", {})
        self.files |= piece.get("files", {})
        for setting, patterns in piece.get("settings", {}).items():
            self.settings[setting] = self.settings.get(setting, []) + patterns
        if piece.get("needs_bash"):
            self.shell = "bash"

    def write(self, checkout):
        files = self.files | {PIPELINE: self.pipeline(), SETTINGS: json.dumps({"steps": {"tests": self.settings}})}
        for name, text in files.items():
            path = checkout / name
            path.parent.mkdir(parents=True, exist_ok=True)
            is_a_program = bool(re.search(r"bin/|\.sh$|^publish$", name))
            path.write_bytes((f"#!/bin/sh\n{text}\n" if is_a_program else f"{text}\n").encode())
            path.chmod(0o755)

    def pipeline(self):
        commands = [*self.first, *self.commands, *self.last]
        step = {"label": "Tests", "key": "tests", "env": self.env}
        if self.shape == "script":
            script = "".join(f"    {line}\n" for line in "\n".join(commands).split("\n"))
            return f"{_dump({'steps': [step]})}  command: |\n{script}"
        step["commands"] = commands
        if self.shape == "flow":
            return json.dumps({"steps": [step]})
        if self.shape == "group":
            return _dump({"steps": [{"group": "Group", "steps": [step]}]})
        if self.shape == "anchor":
            return _dump({"shared": commands, "steps": [step]})
        if self.shape == "crlf":
            return _dump({"steps": [step]}).replace("\n", "\r\n")
        return _dump({"steps": [step]})


def case_of(name):
    """The piece between two plain tests. With a shard for each test, nothing stays together by luck."""
    case = Case(shards=4)
    for piece in ("plain", name, "plain"):
        case.add(piece)
    return case


def random_case(seed, *, pytest_share):
    draw = random.Random(seed)
    case = Case(draw.choice(SHAPES), draw.choice(["bash", "dash"]), draw.choice([2, 2, 3, 4]))
    quick = [name for name in PIECES if name not in KINDS["pytest"]]
    ordinary = [name for name in quick if PIECES[name].get("ordinary")]
    names = ["plain", "plain"]
    for _ in range(draw.randint(1, 4)):
        names.append(draw.choice(ordinary if draw.random() < _ORDINARY_SHARE else quick))
    if draw.random() < pytest_share:
        names.append(draw.choice(list(KINDS["pytest"])))
    draw.shuffle(names)
    case.heals = draw.random() < 0.5
    for name in names:
        case.add(name)
    return case


def _with_pytest_files(piece):
    files = {"@n/conftest.py": piece.get("conftest", ""), "@n/test_y.py": _PYTEST_FILE}
    files["@n/test_x.py"] = _PYTEST_FILE + piece.get("test_x", "")
    times = {f"@n/test_x.py::{test}": seconds for test, seconds in piece.get("times", {"test_it": 600}).items()}
    files[TIMINGS] = "unit,seconds\n@n/test_y.py,600\n" + "\n".join(f"{test},{s}" for test, s in times.items())
    return {"commands": ["pytest -q @n"], **piece, "files": files | piece.get("files", {})}


def _dump(data):
    return yaml.safe_dump(data, sort_keys=False, width=10**6)
