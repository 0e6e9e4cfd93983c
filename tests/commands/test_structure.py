import pytest

from shardplan.commands import shell


def test_statements_keep_constructs_whole():
    script = "a \\\n b # note\nif x; then\n y\nfi\ncat <<EOF\npytest (\nEOF\nc &&\n d\ncase $x in\n a|b) e;;\nesac\n"
    assert [script[start:end] for start, end in shell.statements(script)] == [
        "a \\\n b",
        "if x; then\n y\nfi",
        "cat <<EOF\npytest (\nEOF",
        "c &&\n d",
        "case $x in\n a|b) e;;\nesac",
    ]


@pytest.mark.parametrize(
    ("command", "needs_errexit"),
    [("a; b", True), ("a\nb", True), ("(a; b)", True), ("a && b", False), ("a;", False), ("a 'x; y' | b", False)],
)
def test_is_sequence(command, needs_errexit):
    assert shell.is_sequence(command) is needs_errexit


@pytest.mark.parametrize("command", ["echo 'a", "if a; then b", "a )", "(" * 100 + ")" * 100, "$(" * 100])
def test_broken_shell_is_named(command):
    with pytest.raises(shell.ShellSyntaxError):
        shell.tokens(command)
