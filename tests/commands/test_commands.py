import subprocess

import pytest

from shardplan.commands import shell, unwrapped


def bash_accepts(text):
    return subprocess.run(["bash", "-O", "extglob", "-n"], input=text, text=True, capture_output=True).returncode == 0


def programs(text, where=lambda call: True):
    return " ".join(call.words[0] for call in shell.calls(text) if call.words and where(call))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f() { a; }; f", "a f"),
        ("function f { a; }\nfunction g() (b)\nh ()\n{\n c\n}", "a b c"),
        ("(( x = 1 << 2, y > 3 )) && a", "(( a"),
        ("((a); b)", "a b"),
        ("if (( x )) then a; fi", "(( a"),
        ("for ((i = 0; i < 3; i++)); do a; done", "a"),
        ("for ((;;)) do a; done", "a"),
        ("for x do a; done; for y\nin do done\ndo b; done", "a b"),
        ("select x in p q; do a; done", "a"),
        ("x=(p # it's (\n 'q)' $(r)); x[i + 1]=2; x[0]+=3 a", "a"),
        ("declare -A m=([p]=1 [q]=2); a", "declare a"),
        ("a $'it\\'s; b'; c", "a c"),
        ("case x in p) a;& q) b;;& (r|s) c;; esac", "a b c"),
        ("case x\nin\n @(p|q)|!(r)) a;; +([0-9])) b\nesac", "a b"),
        ("a !(p|q).txt; !(b)", "a b"),
        ("time a; time -p X=1 b; time { c; }; time (d); ! time ! e", "a b c d e"),
        ("time -f %e a; b time", "time b"),
        ("[[ p < q && $x =~ ^(#|a b)$ ]] && a", "[[ a"),
        ("if [[ $x =~ (a)|b ]] then a; fi", "[[ a"),
        ("a $(case x in p) b;; esac) $(c # it's )\n); d", "a d"),
        ("a \"$(cat <<'E'\nit's )\nE\n)\"; b", "a b"),
        ('a "`b "p;q"`" "${x//\'"\'/y}" ${x//{/y}; c', "a c"),
        ("a <<E\n E\nb\nE\nc", "a c"),
        ("'A=1' b", "A=1"),
    ],
)
def test_the_programs_that_a_text_calls(text, expected):
    assert bash_accepts(text)
    assert programs(text) == expected


@pytest.mark.parametrize("text", ["a $'b\\'", "x=(a; b)", "(( 1", "[[ a", "a $(if b)", "f() { a", "a `b", "a ${b"])
def test_what_bash_refuses_is_refused(text):
    assert not bash_accepts(text)
    with pytest.raises(shell.ShellSyntaxError):
        shell.calls(text)


@pytest.mark.parametrize("opener", ["$(", "$((", '"${a:-', "x=(", "<(", "@(", "{ "])
def test_deep_nesting_is_refused(opener):
    with pytest.raises(shell.ShellSyntaxError, match="nests deeper"):
        shell.calls(opener * 2000)


def test_ansi_quotes_give_what_bash_gives():
    word = r"$'a\tb\x41\101\'\\\q'"
    printed = subprocess.check_output(["bash", "-c", f"printf %s {word}"], text=True)
    assert shell.calls(f"a {word} ${word}")[0].words == ("a", printed, printed)


def test_arithmetic_is_one_call():
    assert [call.words for call in shell.calls("(( n += (1) ))")] == [("((", "n += (1)", "))")]


def test_redirections():
    first, second = shell.calls("<in a 2>> 'my log' <<E <<-'F' | b >&2 <<<word\none\nE\n\ttwo\n\tF")
    assert first.words == ("a",)
    assert first.redirections == (
        shell.Redirection("<", "in"),
        shell.Redirection("2>>", "my log"),
        shell.Redirection("<<", "E", "one\n"),
        shell.Redirection("<<-", "F", "two\n"),
    )
    assert second.redirections == (shell.Redirection(">&", "2"), shell.Redirection("<<<", "word"))


def test_a_constructs_redirection_holds_for_each_call_in_it():
    found = shell.calls("a; >lone; while b; do c >own; done <list; d")
    assert [[each.target for each in call.redirections] for call in found] == [[], ["list"], ["own", "list"], []]


@pytest.mark.parametrize(
    ("text", "piped_into"),
    [
        ("a; b && c & d", ""),
        ("a && b |\n c || d", "c"),
        ("(a; b) | c; d", "c"),
        ("a | while b; do c; done; d", "b"),
        ("if a | b; then c & fi; d", "b"),
        ("case x in p|q) a;; r) b & ;; esac", ""),
    ],
)
def test_which_calls_read_a_pipe(text, piped_into):
    assert programs(text, lambda call: call.piped_into) == piped_into


def test_a_call_knows_its_function():
    text = "f()\n{\n a\n function g-1 { b; }\n if c; then d; fi\n}\ne\nh() [[ x ]]\ni"
    assert shell.function_names(text) == ["f", "g-1", "h"]
    assert [call.function for call in shell.calls(text)] == ["f", "g-1", "f", "f", "", "h", ""]
    assert len(shell.statements(text)) == 4
    assert shell.is_unfinished("f()")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("xargs python -m", "python -m"),
        ("timeout 5", "timeout 5"),
        ("uv run", "uv run"),
        ("env A=1 timeout -k 1 5 uv run python3 -W error -mpytest t", "pytest t"),
    ],
)
def test_a_program_is_always_left_after_unwrapping(words, expected):
    assert unwrapped(tuple(words.split())) == tuple(expected.split())


def test_real_scripts_are_read(shared_data):
    scripts = sorted((shared_data / "other-pipelines").rglob("*.sh"))
    assert scripts
    for path in scripts:
        text = path.read_text()
        assert shell.calls(text), path
        shell.variables_read(text, interpolated=False)
        shell.variables_written(text, interpolated=False)
        parts = [text[start:end] for start, end in shell.statements(text)]
        parts += shell.substitutions(text, interpolated=False)
        # A part that was cut in the wrong place would leave its braces unbalanced.
        assert bash_accepts("".join(f"{{ {part}\n}}\n" for part in parts)), path
