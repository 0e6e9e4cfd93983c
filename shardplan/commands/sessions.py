"""The rules on cutting a command, so that each shard runs all of it but only a part of each pytest session.

A session must be whole if an option, a hook or a plugin judges it, or if its status is put to a certain use.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

from shardplan.commands import harmless, judges
from shardplan.commands.advice import about, answers, citing, worded
from shardplan.commands.checkout import files_under, likely_targets
from shardplan.commands.judges import Judge, Source
from shardplan.commands.selection import ANY_PYTEST, has_pytest_inside, pytest_calls, selections_inside, selections_of
from shardplan.commands.texts import bytes_of, remembered, text_of, without_comments
from shardplan.commands.wrappers import launches_in
from shardplan.config import matches
from shardplan.model import Answer, CodeLine, Command, Obstacle, Step, file_of, spell

_CONFIG_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_PYTEST_SETTINGS = re.compile(r"(?ms)^\s*\[(tool[.:])?pytest[\w.]*\].*?(?=^\[|\Z)")
_ENTRY_POINTS = re.compile(r"""(?s)pytest11["'\]\s:=\[]*(.*?)(?:\]|\n\[|\Z)""")
_NAMES_A_PLUGIN = re.compile(r"""(?<![\w-])-p[\s"',]*(?!no:)([\w.]+)|PYTEST_PLUGINS["']?\s*[:?+]?=\s*(\S+)""")
_WORDS_OF_NOTE = (b"pytest_plugins", b"testsfailed", b"terminalreporter", b"syrupy", b"session.items")
# Each holds a limit against all the session's tests. No warning at all is the same on every shard.
_THRESHOLD = re.compile(
    r"""(--max-warnings|\bmax_warnings)\b(?![\s="',]+0\b)|--(?!cov-)[\w-]*fail-under\b|--(dead|dup)-fixtures"""
    r"|--unused-fixtures-fail-when-present|--inline-snapshot[= ][\w,-]*trim"
)

_PYTEST = r"\bpy\.?test\b(?:[^\n;&|]|>&|&>)*(?=$|[;|]|&&)"
_FAILS = r"\s*(echo[^\n;]*[\n;]\s*)*(exit [1-9]|false\b)"
_WAYS_TO_EXPECT_A_FAILURE = (
    rf"(^|[;&|({{]|\bthen|\bdo)[ \t]*@?! [^\n;&|]*{_PYTEST}(?!&&)",
    rf"(^|[;&|])[^\n;&|!]*{_PYTEST}&&{_FAILS}",
    rf"\bif (?!!)[^\n;&|]*{_PYTEST}[;\n]\s*then{_FAILS}",
    rf"""{_PYTEST}[;\n]\s*(test|\[+) "?\$+\?"? ((-eq|==?) "?[1-4]|(-ne|!=|-gt) "?0)(?![^\n;]*&&)""",
)
_EXPECTS_A_FAILURE = re.compile("|".join(_WAYS_TO_EXPECT_A_FAILURE), re.MULTILINE)
_LAST_FAILED = re.compile(r"--(lf|last-failed)(?![\w-])")
_ONLY_FAILED_TESTS = re.compile(r"--(lfnf|last-failed-no-failures)[= ]none")
_AFTER_A_FAILURE = re.compile(r"(\|\||\bthen|\belse)[\s{(\\]*(echo[^\n;]*[\n;]\s*)*[^\n;]*--(lf|last-failed)\b")

_SIGNS_IN_A_COMMAND = {
    "coverage": re.compile(r"(?i)\bcov\b|coverage"),
    "docker": re.compile(r"(?im)(^|[\s=/(])docker(-compose)?(\s|$)(?!(build|pull|login|ps|images|version|info)\b)"),
    "ranks": re.compile(r"WORLD_SIZE|\b(mpirun|mpiexec|srun|torchrun|deepspeed|horovodrun)\b"),
    "reruns": re.compile(r"--(lf|last-failed)\b|\b(retry|nox|tox)\b"),
    "tox": re.compile(r"\btox\b"),
}
_LOOP = re.compile(r"[;\n]\s*do\b")
_TYING_MARK = re.compile(r"""mark(\.|er\(["'])(dependency|order|run)\b""")
_TAKES_A_SNAPSHOT = re.compile(r"\bdef \w+\([^)]*\bsnapshot\b")

_READ: WeakKeyDictionary[Command, "_Sessions"] = WeakKeyDictionary()


def repeated_on_each_shard(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    """All of a cut command but its pytest sessions runs on each of its shards."""
    for command in cut:
        if command.changes_shell:
            # A trap or an `exec` there would take the place of the check that some session was split.
            why = "runs in the step's own shell, where it cannot be watched"
            yield about(command, f"{why}; start it as a script, with `bash`")
        for call in command.effects.reached_runner_calls:
            if not selections_of(call):
                why = f"also runs `{' '.join(call.words)}`, which every shard would repeat"
                yield citing(about(command, f"{why}; list that apart"), step, [call.code])
        for launch in launches_in(command.effects):
            if launch.why_not_cut:
                yield about(command, f"{launch.why_not_cut}; take it out of `inside`")
        yield from _calls_that_must_run_once(step, command)


def _calls_that_must_run_once(step: Step, command: Command) -> Iterator[Obstacle]:
    effects = command.effects
    whys = {}
    for code, purpose in effects.unknown_calls if effects.runs_tests else []:
        if purpose == "publishes":
            whys[code] = f"runs `{code.text}`, which may publish from each shard. Move that to a step of its own"
    for code in effects.after_its_tests:
        whys[code] = f"runs `{code.text}` after its tests, which may rely on all of them. Move that to `after`"
    for code, why in whys.items():
        if not any(matches(text, step.settings.setup) for text in (code.text, code.trap) if text):
            doubt = about(command, why, condition="If it does not")
            yield citing(replace(doubt, answers=answers(code.text, "setup")), step, [code])


def cuts_of_whole_sessions(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    for command in cut:
        yield from _needs_of_a_whole_session(step, command)


def hooks_that_act_on_success(step: Step) -> Iterator[Obstacle]:
    """The first test relies on no other, so it is safe while it stays whole."""
    for test in filter(has_pytest_inside, step.tests[1:]):
        for judge in _sessions_of(step, test).judges:
            if judge.acts_on_success and not _is_vouched_for(step, judge):
                file = file_of(_name_of(judge))
                why = f"{file} acts in {judge.name} on its own tests' result, while another shard's may fail"
                yield _about_a_judge(judge, test.line, why)


def why_whole(step: Step, command: Command) -> str | None:
    """Why a command that runs pytest may not be cut. It is a sentence, with the remedy where there is one."""
    for each in step.in_each_combination(command):
        for obstacle in _needs_of_a_whole_session(*each):
            return worded(step, obstacle)
    return None


def _needs_of_a_whole_session(step: Step, command: Command) -> Iterator[Obstacle]:
    sessions = _sessions_of(step, command)
    whys = [command.route.problem, sessions.use_of_its_status]
    if sessions.threshold:
        whys.append(f"has {sessions.threshold}, which is held against all its tests together")
    if step.settings.collect == "own" and any("session.items" in source.text for source in sessions.sources):
        whys.append("has code that reads `session.items`, which `collect: own` would leave incomplete")
    for why in filter(None, whys):
        yield citing(about(command, why), step, [call.code for call in pytest_calls(command)])

    for judge in sessions.judges:
        if not _is_vouched_for(step, judge):
            why = f"`{command.text}` must stay whole, since {_name_of(judge)} {judge.why}"
            doubt = _about_a_judge(judge, command.line, why)
            keeps_its_sessions = not step.settings.split_within and sessions.shows_one_file_to(judge)
            if keeps_its_sessions or harmless.only_reports(judge, sessions.shipped_plugins):
                doubt = replace(doubt, proposal=doubt.answers[0])
            elif harmless.only_finds_leftover_files(judge):
                detail = "It looks for files that the tests leave behind. What it allows, it would allow each shard"
                doubt = replace(doubt, proposal=doubt.answers[0], detail=detail)
            yield doubt


def harmless_hooks(step: Step, command: Command) -> list[str]:
    """What the settings vouch for, which the job of a cut command lets through however it is edited."""
    found = [judge for sessions in _in_each_combination(step, command) for judge in sessions.judges]
    found = [judge for judge in found if _is_vouched_for(step, judge)]
    return sorted({*map(_name_of, found), *step.settings.harmless_hooks})


def known_hooks(step: Step, command: Command) -> dict[str, str]:
    """The rest of the code that could judge a session and was read, as each one's name by its digest."""
    vouched_for = harmless_hooks(step, command)
    known: dict[str, str] = {}
    sources = [source for sessions in _in_each_combination(step, command) for source in sessions.sources]
    for source in sorted(sources, key=lambda source: source.path):
        for function, digest in source.watched:
            name = _name_of(Judge(source.path, function, why=""))
            if not matches(name, vouched_for) and not matches(file_of(name), vouched_for):
                known.setdefault(digest, name)
    return known


def features_for(step: Step, command: Command, *, is_cut: bool) -> set[str]:
    """The runtime's features that the checkout shows a command to need. A job notices one that was missed."""
    features: set[str] = set(step.settings.runtime_features)
    for sessions in _in_each_combination(step, command):
        features |= sessions.features_for_its_calls
        if is_cut:
            features |= sessions.features_for_its_tests
    return features


def set_up_of(step: Step) -> list[str]:
    """The texts that may give a step's tests their variables."""
    texts = [f"{name}={value}" for name, value in step.env.items()]
    for command in step.commands:
        if command.role == "setup" and command.changes_shell:
            texts.append(command.text)
        texts += command.effects.sourced
    return texts


def _name_of(judge: Judge) -> str:
    return spell(Path(os.path.relpath(judge.path)).as_posix(), judge.name)


def _is_vouched_for(step: Step, judge: Judge) -> bool:
    """A setting may name the hook, or its whole file."""
    name = _name_of(judge)
    settings = step.settings
    if matches(name, settings.harmless_hooks):
        return True
    return matches(file_of(name), settings.harmless_hooks + settings.setup)


def _about_a_judge(judge: Judge, line: int, why: str) -> Obstacle:
    name = _name_of(judge)
    lines = text_of(judge.path).split("\n")
    at = next((at for at, text in enumerate(lines) if f"def {judge.name}(" in text), 0)
    code = CodeLine(lines[at].strip(), file_of(name), at + 1)
    return Obstacle(line, why, (code,), (Answer(judges.SETTING, name),), "If that does no harm")


def _in_each_combination(step: Step, command: Command) -> list["_Sessions"]:
    return [_sessions_of(*each) for each in step.in_each_combination(command)]


def _sessions_of(step: Step, command: Command) -> "_Sessions":
    if command not in _READ:
        _READ[command] = _Sessions(step, command)
    return _READ[command]


@remembered
def _the_root() -> Path:
    """It is a part of many keys, which compare fastest when it is one object."""
    return Path.cwd()


@remembered
def _folders_round(place: Path, root: Path) -> list[Path]:
    """The checkout's folders that hold a place, with the place itself if it is one."""
    path = root / place
    if ".." in place.parts or not path.is_relative_to(root):
        return []
    if path == root:
        return [root]
    return [*_folders_round(path.parent, root), *([path] if path.is_dir() else [])]


@remembered
def _pytest_settings_in(folder: Path, *files: str | Path) -> list[str]:
    return [section[0] for file in files for section in _PYTEST_SETTINGS.finditer(text_of(folder / file))]


@remembered
def _entry_points_in(folder: Path) -> list[str]:
    names = []
    for file in ("pyproject.toml", "setup.cfg", "setup.py"):
        for entries in _ENTRY_POINTS.findall(text_of(folder / file)):
            names += re.findall(r"""=[\s"']*([\w.]+)""", entries)
    return names


@remembered
def _files_of_note(target: Path, start: Path) -> list[Path]:
    """The conftests, and the test files whose text hints that they look at the session."""
    found = []
    for file in _files_in(target, start, "conftest.py"):
        if f"/{file}".endswith("/conftest.py") or _may_look_at_the_session(file):
            found.append(Path(file))
    return found


@remembered
def _features_in(target: Path, start: Path) -> set[str]:
    files = _files_in(target, start, "*.py")
    features = {feature for file in files for feature in _features_of(file)}
    if any(Path(folder, "__snapshots__").is_dir() for folder in set(map(posixpath.dirname, files))):
        features.add("snapshots")
    return features


def _files_in(target: Path, start: Path, also: str) -> list[str]:
    """A file is spelled in one way, so that it is read once."""
    top = target.as_posix()
    if not target.is_dir():
        return [top]
    return [f"{top}/{name}".removeprefix("./") for name in sorted(files_under(target, start, also))]


@remembered
def _may_look_at_the_session(file: str) -> bool:
    code = bytes_of(file)
    return any(word in code for word in _WORDS_OF_NOTE)


@remembered
def _features_of(file: str) -> list[str]:
    text = text_of(file)
    features = []
    if "xdist_group" in text or "pytest_dependency" in text or _TYING_MARK.search(text):
        features.append("ties")
    if "syrupy" in text or ("snapshot" in text and _TAKES_A_SNAPSHOT.search(text)):
        features.append("snapshots")
    return features


class _Sessions:
    """What the checkout shows of one command's pytest sessions. It keeps no command, so that `_READ` lets go."""

    def __init__(self, step: Step, command: Command) -> None:
        self._root = _the_root()
        self._folder = command.folder
        self._runs = [" ".join(call.words) for call in command.effects.runner_calls]
        self._selections = selections_inside(command)
        self._as_written = [selection for call in pytest_calls(command) for selection in selections_of(call)]
        scripts = [file.text for file in command.effects.files_read if not file.name.endswith(".py")]
        self._code = without_comments("\n".join([command.text, *scripts]))
        self._set_up = set_up_of(step)
        self._has_ranks = bool(launches_in(command.effects))
        self._calls = [command.text, *map(" ".join, command.effects.calls)]
        if command.effects.doubt:  # Then any line of its scripts may run.
            self._calls += [without_comments(file.text) for file in command.effects.files_read]

    @cached_property
    def use_of_its_status(self) -> str | None:
        if _EXPECTS_A_FAILURE.search(self._code):
            return "passes only if its pytest fails, which a shard without the failing test would not see"
        repeats = [call for call in self._runs[1:] if _LAST_FAILED.search(call)]
        if not all(map(_ONLY_FAILED_TESTS.search, repeats)) and not _AFTER_A_FAILURE.search(self._code):
            return "would run all its tests again on a shard where none failed. Add `--last-failed-no-failures none`"
        return None

    @cached_property
    def threshold(self) -> str | None:
        found = _THRESHOLD.search(self.options)
        return found[0] if found else None

    def shows_one_file_to(self, judge: Judge) -> bool:
        return harmless.sees_one_file(judge, self._as_written, self._code)

    @cached_property
    def features_for_its_calls(self) -> set[str]:
        if any(selection is ANY_PYTEST for selection in self._selections):
            return set(_SIGNS_IN_A_COMMAND)  # The line that starts its pytest could not be read.
        how_it_runs = "\n".join([*self._calls, self.options])
        features = {feature for feature, sign in _SIGNS_IN_A_COMMAND.items() if sign.search(how_it_runs)}
        if len(self._runs) > 1 or _LOOP.search(self._code):
            features.add("reruns")
        if self._has_ranks:
            features.add("ranks")
        return features

    @cached_property
    def features_for_its_tests(self) -> set[str]:
        """A mark may come from any module beside the tests."""
        features: set[str] = set()
        for source in self.sources:
            features |= _features_in(source.path, self._folder.path)
        for target in self._targets:
            features |= _features_in(target, self._folder.path)
        return features

    @cached_property
    def _targets(self) -> list[Path]:
        names = []
        for selection in self._selections:
            if selection is ANY_PYTEST:
                names.append(".")  # Where the line is not seen, it may name any folder.
                continue
            for name in likely_targets(self._folder, selection.targets):
                names.append(name)
                if selection.by_package:
                    names.append(f"src/{name}")
        return sorted({self._folder.locate(file_of(name)) for name in names})

    @cached_property
    def _folders(self) -> list[Path]:
        """Those of the checkout in which pytest looks for its configuration and its first conftests."""
        found = {self._root}
        for place in (self._folder.path, *self._targets):
            found.update(_folders_round(place, self._root))
        return sorted(found)

    @cached_property
    def options(self) -> str:
        """All that pytest is given: on its line, through the environment and by configuration."""
        lines = "\n".join([self._code, *self._set_up]).splitlines()
        given = self._runs + [line for line in lines if "pytest" in line.lower()]

        named = re.findall(r"(?:-c|--config-file)[= ](\S+)", " ".join(given))
        given += _pytest_settings_in(self._root, *map(self._folder.locate, named))
        for folder in self._folders:
            given += _pytest_settings_in(folder, *_CONFIG_FILES)
        return re.sub(r"(?m)^\s*[#;].*", "", "\n".join(given))

    @cached_property
    def judges(self) -> list[Judge]:
        return [judge for source in self.sources for judge in judges.judges_in(source, self._root)]

    @cached_property
    def sources(self) -> list[Source]:
        """The checkout's files that pytest may take hooks or fixtures from."""
        pending = list(filter(None, map(judges.read_source, self._conftests_and_tests())))
        pending += self._plugins(self._named())

        found: dict[Path, Source] = {}
        while pending:
            source = pending.pop(0)
            if source.path in found:
                continue
            found[source.path] = source
            pending += self._plugins(source.listed_plugins, source)
            pending += judges.imported_plugins(source, self._root)
        return list(found.values())

    def _conftests_and_tests(self) -> Iterator[Path]:
        for folder in self._folders:
            yield folder / "conftest.py"
        for target in self._targets:
            for path in _files_of_note(target, self._folder.path):
                spelled = Path(os.path.relpath(path, self._folder.path)).as_posix()
                # pytest loads these conftests before it looks at what is ignored.
                is_loaded_first = path.parent.parent == target and path.match("test*/conftest.py")
                if is_loaded_first or not all(selection.leaves_out(spelled) for selection in self._selections):
                    yield self._root / path

    def _named(self) -> list[str]:
        """The plugins that an option, a variable or the project's own entry points name."""
        names = [name for found in _NAMES_A_PLUGIN.findall(self.options) for name in found]
        return re.findall(r"[\w.]+", " ".join(names + self._entry_points()))

    def _entry_points(self) -> list[str]:
        return [name for folder in self._folders for name in _entry_points_in(folder)]

    @cached_property
    def shipped_plugins(self) -> set[Path]:
        """The files that the project offers to others as pytest plugins."""
        return {source.path for source in self._plugins(self._entry_points())}

    def _plugins(self, names: list[str], named_by: Source | None = None) -> Iterator[Source]:
        """The checkout's modules of these names, wherever the command's Python may look for them."""
        if not names:
            return
        settings = "\n".join([self._code, *self._set_up, self.options])
        paths = " ".join(re.findall(r"(?i)pythonpath\s*[:?+]?=\s*(\[[^\]]*|.*)", settings))
        on_the_path = ["", "src"]
        for word in re.findall(r"[\w./-]+", paths):
            if ".." not in word:
                on_the_path.append(word.strip("/-"))

        folders = [folder / name for folder in self._folders for name in on_the_path]
        for name in names:
            found = (named_by and named_by.imported(name, self._root)) or judges.module_in(folders, name)
            if found:
                yield found
