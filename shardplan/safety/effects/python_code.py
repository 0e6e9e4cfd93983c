"""What a piece of Python does: it runs tests, it only looks at its surroundings, or that cannot be told."""

import ast
import re
import warnings

from shardplan.safety.effects.programs import Kind

_STARTS_TESTS = ("pytest.main", "unittest.main")
# The functions that a probe such as `print(torch.cuda.get_device_name())` may call.
_ONLY_LOOKS = re.compile(
    r"print|len|str|int|repr|format|join|exit|find_spec|version|(device|cpu)_count|(is|has|current)_\w+|get(env|_\w+)?"
)
_PLAIN_STATEMENTS = (ast.Import, ast.ImportFrom, ast.Expr, ast.Assert, ast.Assign, ast.If, ast.Pass)


def parse_python(code: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def kind_of_python(code: str) -> Kind | None:
    module = parse_python(code)
    if module is None:
        return None
    nodes = list(ast.walk(module))
    called = [_dotted_name(node.func) for node in nodes if isinstance(node, ast.Call)]
    if any(name in _STARTS_TESTS for name in called):
        starts_programs = any(name.startswith(("subprocess.", "os.system", "os.exec")) for name in called)
        return None if starts_programs else "test"
    if not all(isinstance(node, _PLAIN_STATEMENTS) for node in nodes if isinstance(node, ast.stmt)):
        return None
    if any(map(_imports_tests, nodes)) or any(name.startswith(("requests.", "httpx.")) for name in called):
        return None
    return "harmless" if all(_ONLY_LOOKS.fullmatch(name.rpartition(".")[2]) for name in called) else None


def _dotted_name(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    parts.append(node.id if isinstance(node, ast.Name) else "")
    return ".".join(reversed(parts))


def _imports_tests(node: ast.AST) -> bool:
    """Importing a module runs it."""
    if isinstance(node, ast.ImportFrom):
        names = [node.module or "", *(alias.name for alias in node.names)]
    elif isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    else:
        return False
    return any("test" in name and name != "pytest" for name in names)
