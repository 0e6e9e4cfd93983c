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


def test_only_runners_and_the_runtime_split_a_test_id():
    packages = {name.split("/")[0] for name in files_with_a_string(lambda text: "::" in text)}
    assert packages == {"runners", "runtime"}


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
    assert files_with_a_string(lambda text: any(word in text for word in words)) == {"dialects/vllm.py"}
