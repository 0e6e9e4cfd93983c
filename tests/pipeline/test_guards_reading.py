"""How guards and validators are read, as people write them."""

import pytest

from shardplan.config import StepSettings
from shardplan.model import Guard, Validator
from shardplan.pipeline import read_script

INDEX = "$$BUILDKITE_PARALLEL_JOB"
COUNT = "$$BUILDKITE_PARALLEL_JOB_COUNT"


def entries_in(text):
    """In the samples, `$I` is the index, `$N` is the count, and the step has four shards."""
    return read_script(text.replace("$I", INDEX).replace("$N", COUNT), 4, StepSettings()).entries


def read(text):
    return [command.guard for entry in entries_in(text) for command in entry.commands if command.guard]


def validator_in(text):
    return next((entry.validator for entry in entries_in(text)), None)


@pytest.mark.parametrize(
    ("text", "guard"),
    [
        ('test "$I" != "1" || pytest a', Guard("pytest a", (1,), "or")),
        ("[ $I -ne 2 ]||pytest a", Guard("pytest a", (2,), "or")),
        ('[[ "$I" == 0 ]] && pytest a', Guard("pytest a", (0,), "and")),
        ("test $I -eq 3 && ( a && b )", Guard("a && b", (3,), "and", subshell=True)),
        ("test $I != 3 || { a && b; }", Guard("a && b", (3,), "or", subshell=True)),
        ("if [ $I = 1 ]; then pytest a; fi", Guard("pytest a", (1,), "if")),
        ("if [ $I = 1 ]; then ( a && b ); fi", Guard("a && b", (1,), "if", subshell=True)),
        ("case $I in 1) pytest a;; esac", Guard("pytest a", (1,), "case")),
    ],
)
def test_each_form_of_guard(text, guard):
    assert read(text) == [guard]


@pytest.mark.parametrize(
    "index",
    [
        "$BUILDKITE_PARALLEL_JOB",
        r"\$BUILDKITE_PARALLEL_JOB",
        "$${BUILDKITE_PARALLEL_JOB}",
        "$${BUILDKITE_PARALLEL_JOB:-0}",
    ],
)
def test_each_spelling_of_the_index(index):
    assert read(f"[ \"{index}\" = '1' ] && a") == [Guard("a", (1,), "and")]


@pytest.mark.parametrize(
    ("text", "shards"),
    [
        ("if [ $I = 3 ] || [ $I = 0 ]; then a; fi", {"a": (0, 3)}),
        ("if [ $I != 0 ] || [ $I != 1 ]; then a; fi", {"a": (0, 1, 2, 3)}),
        ("if [ $I != 1 ]; then a; fi;", {"a": (0, 2, 3)}),
        ("if [ $I = 0 ]; then a; elif [ $I != 1 ]; then b; else c; fi", {"a": (0,), "b": (2, 3), "c": (1,)}),
        ("if [ $I = 0 ]; then a; elif [ $I = 0 ]; then b; fi", {"a": (0,), "b": ()}),
        ("if [ $I = 0 ]; then exit 1; else a; fi", {"a": (1, 2, 3)}),
        ("if [ $I = 0 ]; then a; else echo wrong; exit 1; fi", {"a": (0,)}),
        ("if [ $I = 0 ]; then :; elif [ $I = 1 ]; then true; else a; fi", {"a": (2, 3)}),
        ("if [ $I = 0 ]; then a; b\nc; fi", {"a": (0,), "b": (0,), "c": (0,)}),
        ("if [ $I = 0 ]\nthen\n  a\nfi # the first shard", {"a": (0,)}),
        ("if [ $I = 0 ]; then if x; then a; else b; fi; fi", {"if x; then a; else b; fi": (0,)}),
        ("if [ $I = 0 ]; then for f in x; do a; done; fi", {"for f in x; do a; done": (0,)}),
        ("if [ $I = 0 ]; then { a; }; fi", {"{ a; }": (0,)}),
        ("if [ $I = 0 ]; then XLA_FLAGS=x a; fi", {"XLA_FLAGS=x a": (0,)}),
        ("if [ $I = 0 ]; then echo then; a else; fi", {"echo then": (0,), "a else": (0,)}),
        ("case $I in 0) a ';&' b;; esac", {"a ';&' b": (0,)}),
        ("case $I in 0) a;; 1) { b; } esac", {"a": (0,), "{ b; }": (1,)}),
        ("case $I in 0|2) a;; 1) b;; *) c;; esac", {"a": (0, 2), "b": (1,), "c": (3,)}),
        ("case $I in [1-2]) a;; [0-3]) b;; esac", {"a": (1, 2), "b": (0, 3)}),
        ("case $I in 12) a;; esac", {"a": (12,)}),
        ("case $I in\n  (0) a ; ;;\n  1) b\nesac", {"a": (0,), "b": (1,)}),
        ("case $I in 0) a;; 1) b; esac", {"a": (0,), "b": (1,)}),
        ("case $I in 0) ;; *) a;; esac", {"a": (1, 2, 3)}),
        ("case $I in 0) false;; '') exit 2;; *) a;; esac", {"a": (1, 2, 3)}),
        ("case $I in 0) a || exit 1;; esac", {"a || exit 1": (0,)}),
        ("case $I in 0) exit 0;; 1) exit;; 2) echo idle;; esac", {"exit 0": (0,), "exit": (1,), "echo idle": (2,)}),
        ("case $I in 0) X=1;; esac", {"X=1": (0,)}),
        ("case $I in 0) case x in y) a;; esac;; esac", {"case x in y) a;; esac": (0,)}),
    ],
)
def test_the_shards_on_which_each_branch_runs(text, shards):
    assert {guard.body: guard.shards for guard in read(text)} == shards


@pytest.mark.parametrize(
    "text",
    [
        "pytest a",
        "pytest a --part $I",
        "test $I = 1 || a",
        "test $I != 1 && a",
        "if [ $I -gt 1 ]; then a; fi",
        "if [ $I = 01 ]; then a; fi",
        "if [ $I = 1 ] && [ -f x ]; then a; fi",
        "if [ $I = 1 ] || [ -f x ]; then a; fi",
        "if [ $I = 0 ]; then a; elif [ -f x ]; then b; fi",
        "if [ $I = 0 ]; then a; fi; b",
        "if [ $I = 0 ]; then a; fi || true",
        "b; if [ $I = 0 ]; then a; fi",
        "if [ $I = 0 ]; then a; fi; if [ $I = 1 ]; then b; fi",
        "case $I in 0) a;& 1) b;; esac",
        "case $I in 0) a;;& *) b;; esac",
        "case $I in 0) a;; 1*) b;; esac",
        "case $I in 0) a;; esac; b",
        "while [ $I = 0 ]; do a; done",
        "for f in $I; do if [ $I = 0 ]; then a; fi; done",
        "if [ $I = 0 ]; then a; fi >log",
        "if [ $I = 0 ]; then a; fi &",
        "# by $I",
    ],
)
def test_what_cannot_be_proved_is_not_taken_for_a_guard(text):
    assert read(text) == []


@pytest.mark.parametrize(
    ("text", "indexes", "counts"),
    [
        ('case "$I/$N" in 0/2|1/2) ;; *) exit 1;; esac', {0, 1}, {2}),
        ('case "$I:$N" in [0-2]:3) ;; 0:1) ;; *) echo no; false;; esac', {0, 1, 2}, {1, 3}),
        ("case $I in '') exit 2;; 0|1) ;; *) exit 1;; esac", {0, 1}, None),
        ("case $I in 0|01) ;; *) exit 1;; esac", {0}, None),
        ("case $I in 0|1) ;; 2) exit 1;; esac", None, None),
        ("case $I in 0) exit 1;; *) ;; esac", None, None),
        ("case $I in 0|1*) ;; *) exit 1;; esac", None, None),
        ('test "$I" -lt 3', {0, 1, 2}, None),
        ('[ "$I" -le 3 ] && [ "$N" = 4 ]', {0, 1, 2, 3}, {4}),
        ('[[ "$I" -lt 2 ]]', {0, 1}, None),
        ('if [ -z "$I" ] || [ "$N" -ne 2 ]; then echo no; exit 1; fi', None, {2}),
        (': "$${BUILDKITE_PARALLEL_JOB:?}"', None, None),
    ],
)
def test_what_a_validator_accepts(text, indexes, counts):
    assert validator_in(text) == Validator(indexes, counts, is_ours=False, hides_variables=False)


@pytest.mark.parametrize(
    "text",
    [
        "test -f x || exit 1",
        "echo $I",
        ": $I",
        "X=$I",
        "# by $I",
        "test $I -lt 2 || true",
        "test $I -lt 2 || echo wrong",
        "test $I -lt 2 || printf wrong",
        "test $I -lt 2 || exit 0",
        "if [ $I -lt 2 ]; then :; fi",
        "test $I != 0 || pytest a",
        "case $I in 0) pytest a;; *) exit 1;; esac",
    ],
)
def test_what_cannot_fail_the_job_or_does_other_work_is_no_validator(text):
    assert validator_in(text) is None
