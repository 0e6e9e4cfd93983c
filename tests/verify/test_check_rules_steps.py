"""`check` on commands with no guard, on the shard variables, and on steps that it cannot read."""

import pytest

from tests.verify.checks import (
    BY_HAND,
    COUNT,
    INDEX,
    NOTE,
    OURS,
    A,
    B,
    check,
    checked_in,
    lines_of,
    on,
    on_both,
    verdict,
)

pytestmark = pytest.mark.usefixtures("project")
SHARDS_ITSELF = {"steps": {"tests": {"shards_itself": True}}}
PICKS_ITS_OWN = f"pytest t --part {INDEX}"
WITH_FLAGS = f"pytest t --shard-id={INDEX} --num-shards={COUNT}"
UNKNOWN_GUARD = f'if [ "{INDEX}" -gt 0 ]; then pytest c.py; fi'
DOCKER = [{"docker#v5.12.0": {"image": "x"}}]


def test_a_test_with_no_guard_runs_on_every_shard():
    assert check("pip install x", "pytest a.py") == [("unguarded-test", "pytest a.py")]
    assert check(BY_HAND, A, "pytest c.py") == [("unguarded-test", "pytest c.py")]


def test_a_mirror_with_commands_of_its_own_needs_guards_of_its_own():
    assert check(BY_HAND, A, B, mirror={"amd": {"commands": ["pytest a.py"]}}) == [("mirror-repeats-tests", "mirror")]


def test_a_mirror_does_not_repeat_the_findings_of_its_step():
    found = check("pytest a.py", "pytest b.py", mirror={"amd": {"device": "mi300_1"}})
    assert found == [("unguarded-test", "pytest a.py"), ("unguarded-test", "pytest b.py")]


def test_a_mirrors_own_fault_is_found_beside_those_that_it_inherits():
    command = WITH_FLAGS.replace("$$", "$")
    mirror = {"amd": {"env": {"BUILDKITE_PARALLEL_JOB": "0"}}}
    assert check(command, mirror=mirror) == [("pinned-index", "mirror"), ("single-dollar", command)]


def test_the_same_fault_in_two_files_is_found_in_both():
    lines = lines_of(["pytest a.py"])
    checked = checked_in(lines, names=["b.yml", "a.yml"])
    assert [finding.file for finding in checked.findings] == ["a.yml", "b.yml"]


def test_what_must_wait_for_all_shards_runs_on_each():
    assert check(BY_HAND, A, B, "./publish.sh", settings={"after": ["./publish.sh"]}) == [
        ("after-on-every-shard", "./publish.sh")
    ]


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        (PICKS_ITS_OWN, None),
        ("pytest t", SHARDS_ITSELF),
        ("./ci/specs.sh", None),
        ("./ci/specs.sh", {"tests": ["./ci/specs.sh"]}),
        ("npm test", None),
    ],
)
def test_a_command_that_may_pick_its_own_tests_gets_only_a_note(project, command, settings):
    project.write("package.json", '{"scripts": {"test": "jest"}}')
    assert check(command, settings=settings) == [(NOTE, command)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t/conftest.py", "import os; os.environ['BUILDKITE_PARALLEL_JOB']"),
        (".buildkite/hooks/pre-command", "export PART=$BUILDKITE_PARALLEL_JOB"),
    ],
)
def test_a_file_that_reads_the_index_may_pick_the_tests(project, name, text):
    project.write(name, text)
    assert check("pytest t") == [(NOTE, "pytest t")]


def test_behind_our_validator_only_the_commands_own_text_can_use_the_index():
    settings = {"tests": ["./ci/specs.sh"]}
    assert ("unguarded-test", "./ci/specs.sh") in check(OURS, A, B, "./ci/specs.sh", settings=settings)
    assert check(BY_HAND, A, B, "./ci/specs.sh", settings=settings) == [(NOTE, "./ci/specs.sh")]
    assert set(check(OURS, A, B, PICKS_ITS_OWN)) == {(NOTE, PICKS_ITS_OWN), ("unsafe", PICKS_ITS_OWN)}


def test_a_command_that_may_be_set_up_is_not_called_an_unguarded_test():
    assert set(check(OURS, A, B, "./ci/specs.sh")) == {(NOTE, "./ci/specs.sh"), ("unsafe", "./ci/specs.sh")}


def test_a_generated_step_that_would_be_refused_today_is_unsafe():
    plugins = [{"acme/publish#v1": {}}]
    assert check(OURS, A, B, plugins=plugins) == [("unsafe", "plugins")]
    assert check(BY_HAND, A, B, plugins=plugins) == []


@pytest.mark.parametrize(
    "command",
    [WITH_FLAGS, f"pytest t --shard-id={INDEX} --num-shards=2", f"pytest t --splits 2 --group $$(({INDEX}+1))"],
)
def test_another_plugins_flags_that_fit_the_count(command):
    assert check(command) == []
    assert check(BY_HAND, on_both(command)) == []


@pytest.mark.parametrize(
    ("command", "count"),
    [
        (f"pytest t --shard-id={INDEX} --num-shards=3", 2),
        (f"pytest t --shard-id={INDEX} --num-shards=$$PARTS", 2),
        (f"pytest t --splits 2 --group {INDEX}", 2),
        (WITH_FLAGS, 1),
    ],
)
def test_another_plugins_flags_that_do_not_fit(command, count):
    assert check(command, parallelism=count) == [("validator-mismatch", command)]


def test_a_guard_that_keeps_some_of_another_plugins_parts_from_running():
    assert check(BY_HAND, on(0, WITH_FLAGS), B) == [("validator-mismatch", on(0, WITH_FLAGS))]


@pytest.mark.parametrize("count", [1, 2])
def test_a_guard_of_an_unknown_form(count):
    assert check(UNKNOWN_GUARD, parallelism=count) == [("unreadable", UNKNOWN_GUARD)]


def test_broken_shell_matters_only_in_a_parallel_step():
    assert check("pytest 'a.py") == [("unreadable", "pytest 'a.py")]
    assert check("pytest 'a.py", parallelism=1) == []


def test_a_parallel_step_whose_image_decides_what_runs_gets_a_note():
    lines = ["  - key: tests", f"    plugins: {DOCKER}"]
    assert verdict([*lines, "    parallelism: 2"]) == [(NOTE, "plugins")]
    assert verdict(lines) == []


def test_a_step_on_windows_is_not_read():
    assert check("pytest a.py", agents={"os": "windows"}) == [(NOTE, "key")]
    assert check("pytest a.py", agents={"os": "windows"}, parallelism=1) == []


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest a.py", [("unreadable", "parallelism")]),
        (on(0, "npm test"), [("unreadable", "parallelism")]),
        ("npm test", [(NOTE, "parallelism")]),
        (WITH_FLAGS, []),
        (PICKS_ITS_OWN, []),
    ],
)
def test_a_count_from_a_variable(project, command, expected):
    project.write("package.json", '{"scripts": {"test": "jest"}}')
    assert check(command, parallelism="${SHARDS}") == expected


def test_the_number_of_sharded_steps():
    lines = [
        *lines_of(["pytest a.py"], key="plain", parallelism=1),
        *lines_of([BY_HAND, A, B], key="guarded"),
        *lines_of([WITH_FLAGS], key="flagged"),
    ]
    assert checked_in(lines).sharded_steps == 2


def test_the_index_needs_two_dollars_only_where_the_upload_interpolates():
    with_one = WITH_FLAGS.replace("$$", "$")
    assert check(with_one) == [("single-dollar", with_one)]
    assert verdict(lines_of([with_one]), dollar="$") == []
    assert verdict(lines_of([WITH_FLAGS]), dollar="$") == [("double-dollar", WITH_FLAGS)]


def test_an_index_that_env_pins_is_reported_where_it_is_set():
    env = {"BUILDKITE_PARALLEL_JOB": "0"}
    assert check(WITH_FLAGS, env=env) == [("pinned-index", "env")]
    assert check(WITH_FLAGS, env=env, mirror={"amd": {"device": "mi300_1"}}) == [("pinned-index", "env")]
    assert check(WITH_FLAGS, env={"X": "1"}, mirror={"amd": {"env": env}}) == [("pinned-index", "mirror")]


def test_a_container_or_a_second_node_that_does_not_get_the_variables():
    assert check(WITH_FLAGS, plugins=DOCKER) == [("dropped-variables", "plugins")]
    assert check(WITH_FLAGS, num_nodes=2, device="h100") == [("dropped-variables", "num_nodes")]
    assert check("pip install x", plugins=DOCKER) == []
