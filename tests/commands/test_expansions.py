import re
import subprocess

import pytest

from shardplan.commands import shell


@pytest.mark.parametrize(
    "text",
    [
        ": $(ran 1) `ran 2` \"$(ran 3) '$(ran 4)' `ran 5`\" '$(ran 6)' # $(ran 7)",
        ": ${X:-$(ran 1)} ${X:-'$(ran 2)'} \"${X:-'$(ran 3)'}\" \"${PWD#'$(ran 4)'}\"",
        "X=$(ran 1) Y=(a $(ran 2) # $(ran 3)\n)",
        "cat <(ran 1) < <(ran 2) 2>/dev/null$(ran 3) <<<$(ran 4); : '<(ran 5)' \"<(ran 6)\"",
        "for x in $(ran 1); do :; done; case $(ran 2) in x$(ran 3)) ;; esac",
        ": <<A <<'B' <<\\C\n'$(ran 1)' # `ran 2` \\$(ran 3)\nA\n$(ran 4)\nB\n$(ran 5)\nC",
        ": $((1 + 2)) $((1 $(ran 1))); (( 1 $(ran 2) )); [[ $(ran 3) ]]",
        ": \"\\$(ran 1)\" $'\\'$(ran 2)' \\`ran 3\\` \\\\$(ran 4)",
    ],
)
def test_substitutions_are_those_that_bash_runs(text):
    script = f'exec 3>&1; ran() {{ echo "ran $1" >&3; }}\n{text}'
    output = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    assert output.stdout
    assert shell.substitutions(text, interpolated=False) == sorted(output.stdout.splitlines())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a $$(b $$X) "\\$(c "d e")" $$((1)) \\$((2))', ["b $$X", 'c "d e"']),
        ("a $(b $(c) `d`) >(e)", ["b $(c) `d`", "e"]),
        ("a `b \\`c\\``", ["b `c`"]),
        ("a $((b) | c)", ["(b) | c"]),
        ("a <<E\n\\$(b)\nE", ["b"]),
    ],
)
def test_substitutions_in_pipeline_text(text, expected):
    assert shell.substitutions(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "A=1; B+=2 C=(p q); D[1]=2; E=1 true; echo F=1 'G=1' # H=1",
        "export A=1 B=2; declare -ri C=3; readonly D=4; typeset -a E=(1); f() { :; }; export -f f",
        "let A=1 'B = C + 1' D++; (( E += 1, ++F, G == 1, H <= 1, I[J++] = 1 )); : $((K = 2)) $((L != 1))",
        ": ${A:=1} \"${B=2}\" ${C:-3} '${D:=4}' <<E\n${F:+5}\nE",
        "read -r -p P -d '' A B <<<'p q'; read -ra C <<<p; IFS=, read <<<p",
        "mapfile -t -n 1 A <<<p; readarray <<<p; printf -v B %s C; printf D",
        "for A in B; do :; done; for ((C = 0; C < 1; C++)); do :; done",
        "eval 'A=1; B=2'; command export C=1; time D=1; exec {E}</dev/null",
    ],
)
def test_variables_written_are_those_that_bash_sets(text):
    def names_after(script):
        listing = subprocess.check_output(["bash", "-c", f"{{ {script}\n}} >/dev/null; compgen -v"], text=True, env={})
        return set(listing.split())

    assert shell.variables_written(text) == names_after(text) - names_after(":")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(A=1); echo $$(B=1; echo `C=1`) | read D; f() { local E F=1; }", "A B C D E F"),
        ("unset -v A 'B[0]'; unset -f c; declare -p D; export $$E", "A B"),
        ("getopts ab: A; select B in c; do :; done", "A OPTARG OPTIND B"),
        (': $${A:=1} "\\${B:=1}" $$((C++)); trap "D=1" EXIT; declare -n E=F', "A B C D E F"),
        ("cat <<E\n$${A:=1}\nB=1\nE", "A"),
    ],
)
def test_variables_written_elsewhere(text, expected):
    assert shell.variables_written(text) == set(expected.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a $A $$B \\$C "$${D:-$E}" ${#F[@]} ${!G} $1 $# H # $I', "A B C D E F G"),
        ("trap 'a $A $((B + 1))' EXIT; a <<'E'\n$C\nE", "A B C"),
        ("a $$? $! ${PIPESTATUS[0]}", "? ! PIPESTATUS"),
        ("a ${?} ${!}", "? !"),
        ("(( A = (B + (C)) * D + 0xff + 16#ff, E++ )); a $(( $(wc -l < f) + F )) g", "B C D E F"),
        ("let A=B+1; C[D]=1; a ${E[F]} ${G:H:2} ${I:-j}; [[ K -gt 1 && -v L && m == n ]]", "B D E F G H I K L"),
    ],
)
def test_variables_read(text, expected):
    assert shell.variables_read(text) == set(expected.split())


def test_a_scripts_double_dollar_is_its_process_id():
    assert shell.variables_read("a $$_b $C", interpolated=False) == {"C"}


def test_nested_expansions_are_not_read_again_at_each_level():
    text = "A=1"
    for _ in range(10):
        text = f'eval "$(({text}) )"'
    assert shell.variables_written(text) == {"A"}
    assert re.fullmatch(r"\(eval .*\)", shell.substitutions(text)[0])
