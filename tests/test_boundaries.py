"""The boundaries that are about text, which import-linter cannot see."""

import ast

from tests.harness import REPOSITORY

SOURCE = REPOSITORY / "shardplan"


def files_with_a_string(is_offending):
    """Docstrings do not count, since they may give examples."""
    found = set()
    for path in SOURCE.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
            if is_text and id(node) not in docstrings and is_offending(str(node.value)):
                found.add(path.relative_to(SOURCE).as_posix())
    return found


def test_only_the_model_of_ids_and_the_runtime_split_a_test_id():
    files = files_with_a_string(lambda text: "::" in text)
    assert {name for name in files if not name.startswith(("runtime/", "commands/"))} == {"model/ids.py"}


def test_only_its_dialect_knows_vllms_fields_and_headers():
    words = (
        "num_devices",
        "num_nodes",
        "working_dir",
        "vllm-workspace",
        "test_tube",
        "VLLM_",
        "CI_OVERALL",
        "ci_config",
    )
    assert files_with_a_string(lambda text: any(word in text for word in words)) == {"pipeline/vllm.py"}


def test_a_package_is_used_only_through_its_entry_points():
    """The runtime has none, since a job imports only the modules that it needs."""
    inner_entry_points = {"history.api", "run.execution", "run.gpus", "run.local"}
    reaching_in = []
    for path in SOURCE.glob("*/**/*.py"):
        own = path.relative_to(SOURCE).parts[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("shardplan."):
                module = node.module.removeprefix("shardplan.")
                package, _, inside = module.partition(".")
                if inside and package not in (own, "runtime") and module not in inner_entry_points:
                    reaching_in.append(f"{path.relative_to(SOURCE)}: {module}")
    assert reaching_in == []
