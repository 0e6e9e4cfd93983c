"""What a piece of Python does: it runs tests, it only looks at its surroundings, or that cannot be told."""

import ast
import re
import warnings

from shardplan.commands.effects.programs import Kind
from shardplan.commands.effects.scope import Scope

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


def kind_of_python(code: str, scope: Scope) -> Kind | None:
    module = parse_python(code)
    if module is None:
        return None
    nodes = list(ast.walk(module))
    called = [_dotted_name(node.func) for node in nodes if isinstance(node, ast.Call)]
    if any(name in _STARTS_TESTS for name in called):
        starts_programs = any(name.startswith(("subprocess.", "os.system", "os.exec")) for name in called)
        return None if starts_programs or _acts_after_its_tests(nodes) else "test"
    if not all(isinstance(node, _PLAIN_STATEMENTS) for node in nodes if isinstance(node, ast.stmt)):
        return None
    if any(_imports_a_script(node, scope) for node in nodes):
        return None
    if any(name.startswith(("requests.", "httpx.")) for name in called):
        return None
    return "harmless" if all(_ONLY_LOOKS.fullmatch(name.rpartition(".")[2]) for name in called) else None


def _acts_after_its_tests(nodes: list[ast.AST]) -> bool:
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    start = next(call for call in calls if _dotted_name(call.func) in _STARTS_TESTS)
    later = [_dotted_name(call.func) for call in calls if call.lineno > (start.end_lineno or start.lineno)]
    allowed = (*_STARTS_TESTS, "main", "SystemExit")
    return not all(name in allowed or _ONLY_LOOKS.fullmatch(name.rpartition(".")[2]) for name in later)


def _dotted_name(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    parts.append(node.id if isinstance(node, ast.Name) else "")
    return ".".join(reversed(parts))


def _imports_a_script(node: ast.AST, scope: Scope) -> bool:
    """Importing a module runs it. A package is taken to be a library, but a test or a lone file may do anything."""
    if isinstance(node, ast.ImportFrom):
        names = [node.module or "", *(alias.name for alias in node.names)]
    elif isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    else:
        return False
    lone_files = [scope.locate(f"{name}.py") for name in names]
    if any(path and path.is_file() for path in lone_files):
        return True
    return any("test" in name and name != "pytest" for name in names)
