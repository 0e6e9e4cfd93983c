"""Do the tests notice a fault in the code that gives a verdict? `python benchmarks/mutation.py [AREA]...`

It exits 1 if a mutant survives that mutation_survivors.yml does not list. docs/internals/mutation.md has the method.
"""

import argparse
import difflib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import libcst
import yaml

REPOSITORY = Path(__file__).resolve().parents[1]
SETTINGS = yaml.safe_load(Path(__file__).with_suffix(".yml").read_text())
SURVIVORS = yaml.safe_load(Path(__file__).with_name("mutation_survivors.yml").read_text())
KINDS = ("endless", "wording", "equivalent", "limit")
COLUMNS = ("mutants", "killed", *KINDS, "unexplained")

_PROPERTY = re.compile(r"    @property\n(?P<method>    def (?P<name>\w+)\(.*\n(?:        .*\n)+)")
_TESTS_FAILED = 1  # pytest's exit status.
# A session starts for each mutant, so whatever the tests do not need is switched off.
_UNUSED_PLUGINS = "cacheprovider doctest faulthandler junitxml logging threadexception unraisableexception warnings"
_PYTEST_OPTIONS = ["--import-mode=importlib", "--assert=plain", "--tb=line"]
_PYTEST_OPTIONS += [f"-pno:{plugin}" for plugin in _UNUSED_PLUGINS.split()]


class Mutant(NamedTuple):
    status: str
    function: str
    change: str  # The lines that it has in place of the original's. It is empty if the mutant was killed.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(SETTINGS["areas"]))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the results, and next time skip the killed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if unknown := set(options.areas) - set(SETTINGS["areas"]):
        parser.error(f"no such area: {', '.join(sorted(unknown))}")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    counts = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.areas or SETTINGS["areas"]:
            area = SETTINGS["areas"][name]
            folder = (options.keep or Path(scratch)).resolve() / name
            copy_project(folder)
            missed = planted_faults_missed(area, folder)
            counts[name] = count(SURVIVORS.get(name, {}), run_mutmut(area, folder, options.jobs))
            counts[name]["unexplained"] += missed
    print_table(counts)
    sys.exit(any(row["unexplained"] for row in counts.values()))


def copy_project(folder: Path) -> None:
    for name in ("shardplan", "tests"):
        shutil.rmtree(folder / name, ignore_errors=True)
        shutil.copytree(REPOSITORY / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))


def matching(patterns: list[str], folder: Path) -> list[str]:
    names = []
    for pattern in patterns:
        paths = sorted(folder.glob(pattern))
        if not paths:
            sys.exit(f"no file matches {pattern}; correct it in mutation.yml")
        names += [str(path.relative_to(folder)) for path in paths]
    return names


def planted_faults_missed(area: dict[str, Any], folder: Path) -> int:
    """Tries the faults that are written out in mutation.yml, since mutmut makes none like them."""
    command = [sys.executable, "-B", "-m", "pytest", "-xq", *_PYTEST_OPTIONS, *matching(area["tests"], folder)]
    missed = 0
    for fault in area.get("planted", []):
        path = folder / fault["file"]
        source = path.read_text()
        if source.count(fault["old"]) != 1:
            sys.exit(f"{fault['file']} does not hold `{fault['old']}` exactly once; correct it in mutation.yml")
        path.write_text(source.replace(fault["old"], fault["new"]))
        status = subprocess.run(command, cwd=folder, capture_output=True).returncode
        path.write_text(source)
        is_killed = status == _TESTS_FAILED
        print(f"{'killed' if is_killed else 'MISSED'}: {fault['name']}", flush=True)
        missed += not is_killed
    return missed


def run_mutmut(area: dict[str, Any], folder: Path, jobs: int) -> list[Mutant]:
    sources = matching(area["sources"], folder)
    for name in sources:
        expose_properties(folder / name)
    settings = {
        **SETTINGS["mutmut"],
        "only_mutate": sources,
        "pytest_add_cli_args": _PYTEST_OPTIONS,
        "pytest_add_cli_args_test_selection": matching(area["tests"], folder),
    }
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    (folder / "pyproject.toml").write_text("\n".join(["[tool.mutmut]", *lines]))
    forget_survivors(folder / "mutants")

    # mutmut keeps its settings in globals and imports the mutated code, so each area needs a process of its own.
    process = get_context("fork").Process(target=mutate, args=(folder, sources, jobs))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"mutmut failed:\n{(folder / 'mutmut.log').read_text()[-3000:]}")
    return [Mutant(*fields) for fields in json.loads((folder / "results.json").read_text())]


def expose_properties(path: Path) -> None:
    """mutmut skips a decorated method, so `@property` becomes `name = property(name)`."""
    path.write_text(_PROPERTY.sub(r"\g<method>\n    \g<name> = property(\g<name>)\n", path.read_text()))


def forget_survivors(mutants: Path) -> None:
    """In a folder that was kept, the survivors meet today's tests."""
    (mutants / "mutmut-stats.json").unlink(missing_ok=True)
    for path in mutants.rglob("*.py.meta"):
        data = json.loads(path.read_text())
        for name, status in data["exit_code_by_key"].items():
            if status != _TESTS_FAILED:
                data["exit_code_by_key"][name] = None
        path.write_text(json.dumps(data))


def without_an_operand(node: libcst.BooleanOperation) -> Iterator[libcst.BaseExpression]:
    """`a or b` becomes `a`, and `b`. mutmut only swaps `and` with `or`, which leaves a forgotten condition untried."""
    for operand in (node.left, node.right):
        yield operand.with_changes(lpar=[*node.lpar, *operand.lpar], rpar=[*operand.rpar, *node.rpar])


def mutate(folder: Path, sources: list[str], jobs: int) -> None:
    os.chdir(folder)
    from mutmut.__main__ import cli
    from mutmut.mutation.mutators import mutation_operators

    mutation_operators.append((libcst.BooleanOperation, "operator", without_an_operand))
    with Path("mutmut.log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())  # Its progress line bypasses `sys.stdout`.
    cli(["run", "--max-children", str(jobs)], standalone_mode=False)
    mutants = []
    for source in sources:
        mutants += read_mutants(Path(source))
    Path("results.json").write_text(json.dumps(mutants))


def read_mutants(source: Path) -> Iterator[Mutant]:
    from mutmut.mutation.data import SourceFileMutationData
    from mutmut.mutation.diff_apply import read_functions_from_index
    from mutmut.stats import status_by_exit_code

    data = SourceFileMutationData(path=source)
    data.load()
    for name, exit_code in data.exit_code_by_key.items():
        status = status_by_exit_code[exit_code]
        if status == "killed":
            yield Mutant(status, "", "")
            continue
        original, mutated = read_functions_from_index(name, source)
        yield Mutant(status, f"{source.stem}.{original.name.value}", changed_lines(original, mutated))


def changed_lines(original: libcst.FunctionDef, mutated: libcst.FunctionDef) -> str:
    """Unlike mutmut's numbers, this stays the same when the rest of the function is edited."""
    before = libcst.Module([original]).code.strip().splitlines()
    after = libcst.Module([mutated]).code.strip().splitlines()
    changes = list(difflib.ndiff(before, after))
    added = [line[1:].strip() for line in changes if line.startswith("+")]
    return " ".join(added or [line[0] + line[1:].strip() for line in changes if line.startswith("-")])


def count(listed: dict[str, Any], mutants: list[Mutant]) -> Counter[str]:
    """Prints each survivor that is not explained, and each explanation that has no survivor.

    A mutant that timed out needs an explanation too, since a busy machine makes a harmless one time out.
    """
    # Two mutants of one function may read the same, and then each needs its own line in the list.
    unmatched: dict[tuple[str, str], list[str]] = defaultdict(list)
    for kind in KINDS:
        for function, changes in listed.get(kind, {}).items():
            for change in changes:
                unmatched[function, change].append(kind)
    counts = Counter(mutants=len(mutants))
    for mutant in mutants:
        if mutant.status == "killed":
            counts["killed"] += 1
        elif kinds := unmatched[mutant.function, mutant.change]:
            counts[kinds.pop()] += 1
        else:
            counts["unexplained"] += 1
            print(f"{mutant.status}: {mutant.function}: {mutant.change}")
    for (function, change), kinds in unmatched.items():
        if kinds:
            print(f"listed, but no survivor: {function}: {change}")
    return counts


def print_table(counts: dict[str, Counter[str]]) -> None:
    print(f"\n{'area':<10}", *(f"{column:>11}" for column in COLUMNS))
    for name, row in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"{name:<10}", *(f"{row[column]:>11}" for column in COLUMNS))


if __name__ == "__main__":
    main()
