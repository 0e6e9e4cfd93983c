"""Fuzzes the shell reader with atheris: only ShellSyntaxError may escape, nothing hangs, and spans lie in the text.

No input is ever run. One that fails is saved in the working directory.
"""

import argparse
import sys
import tempfile
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shardplan.commands.shell"]):
    from shardplan.commands import shell, unwrapped

# An input of this length takes milliseconds, so one that takes this long has hung.
MAX_INPUT_BYTES = 2048
HANG_S = 10

COMMANDS = [
    "A=1 B[i + 1]+=2 timeout -k 1 5 uv run python -m pytest 'a b' \"$$C\" \\$D $'\\x41\\'' 2>>log {fd}<&0 # note",
    "xargs python -m; env -u A nice -n 1 x @(a|b) !(c) <(d) >(e) <<<$? \\\n $!",
    'X=(a "b" # c\n $(d)); echo "${X[i++]:=`e \\`f\\``}" ${#X[@]} ${!X} ${X:1:n} $((a += (b)))',
    "cat <<A <<-'B'\n$(a) `b` ${c:-'d'}\nA\n\te\n\tB\n:",
    "read -ra A; mapfile -t B; printf -v C d; getopts e F; let G++; declare -n H=I; eval 'J=1'; trap -- 'K=1' EXIT",
    "[[ -v A && $B =~ ^(a|b)$ || C -lt 1 ]] && (( D <<= 1 )) || ! time -p e |& f",
]
CONSTRUCTS = [
    "@",
    "( @\n) > log &",
    "time { @\n} | tee",
    "if a; then @\nelif b; then :; else c; fi",
    "for a in b; do @\ndone; for ((;;)) do :; done; select c; do :; done",
    "while a; do @\ndone < b",
    "case $a in (b|+(c)) @\n;& d) ;;& *) ;; esac",
    "f() { @\n}; function g { :; }",
    'echo "$( @\n)"',
]


def check(data: bytes) -> None:
    text = data.decode(errors="replace")
    for interpolated in (True, False):
        for function in (shell.substitutions, shell.variables_read, shell.variables_written):
            with suppress(shell.ShellSyntaxError):
                function(text, interpolated=interpolated)
    try:
        tokens = shell.tokens(text)
    except shell.ShellSyntaxError:
        return

    # A text that has tokens has an answer to each of these.
    check_spans([(token.start, token.end) for token in tokens], text)
    for separators in (("\n",), ("\n", ";"), ("\n", "&&")):
        check_spans(shell.statements(text, separators), text)
    for function in (shell.is_compound, shell.is_sequence, shell.is_unfinished, shell.ends_in_background):
        function(text)
    shell.operators(text, top_level=True)
    for opener in "({":
        assert (shell.unwrap(text, opener) or "") in text
    functions = {"", *shell.function_names(text)}
    for call in shell.calls(text):
        assert call.words or call.assignments
        assert call.function in functions
        assert bool(unwrapped(call.words)) == bool(call.words)


def check_spans(spans: list[tuple[int, int]], text: str) -> None:
    for start, end in spans:
        assert 0 <= start <= end <= len(text)
    for (_, end), (next_start, _) in pairwise(spans):
        assert end <= next_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="how long to fuzz")
    parser.add_argument("--seed", type=int, default=1, help="for the fuzzer's random choices")
    parser.add_argument("inputs", nargs="*", help="saved inputs to run, in place of fuzzing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fuzz-shell-") as corpus:
        for number, (construct, command) in enumerate(product(CONSTRUCTS, COMMANDS)):
            Path(corpus, str(number)).write_text(construct.replace("@", command))
        limits = [f"-max_total_time={options.seconds}", f"-max_len={MAX_INPUT_BYTES}", f"-timeout={HANG_S}"]
        atheris.Setup([sys.argv[0], f"-seed={options.seed}", *limits, *(options.inputs or [corpus])], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
