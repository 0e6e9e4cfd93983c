"""The settings file, `.buildkite/shardplan.yml`."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, WithJsonSchema

from shardplan import yamltree
from shardplan.model import Answer, Folder, Style
from shardplan.quantities import parse_duration, parse_memory, parse_share
from shardplan.runtime.ownership import digested
from shardplan.schema import Strict, load_model, model_of

SETTINGS_PATH = Path(".buildkite/shardplan.yml")
STORE_PATH = Path("timing_data")
# A step has its own and the top level's.
_ADDED_UP = ("tests", "setup", "after", "inside", "split_within", "never_split", "harmless_hooks", "runtime_features")
Feature = Literal["coverage", "docker", "ranks", "reruns", "snapshots", "ties", "tox"]
# shardplan writes these in each job, or they decide what it runs and when.
_NOT_OF_A_SIZE = frozenset(
    "command commands key id identifier label name parallelism matrix mirror steps depends_on if skip soft_fail "
    "timeout timeout_in_minutes".split()
)
MAX_SHARDS = 500  # Buildkite's default quota of jobs in one upload


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def exclusion_parts(text: str) -> tuple[str, str]:
    """`env.NAME` alone means any value."""
    rule = re.fullmatch(r"(build|branch)=(.+)|(env\.\w+)(?:=(.*))?", text.strip())
    if not rule:
        raise ValueError(f"{text!r} is no rule; write build=83851, build=100..120, branch=GLOB or env.NAME=VALUE")
    return rule[1] or rule[3], rule[2] or ("*" if rule[4] is None else rule[4])


def _checked_sizes(sizes: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    for gpus, fields in sizes.items():
        if not fields:
            raise ValueError(f"{gpus} has no keys; give those that ask for such a job, such as its `agents`")
        if names := sorted(fields.keys() & _NOT_OF_A_SIZE):
            raise ValueError(
                f"{gpus} sets `{names[0]}`, which is the same in every job; keep the keys that ask for GPUs"
            )
    return sizes


def _in_an_editor(**schema: Any) -> WithJsonSchema:
    """What a value looks like before it is parsed."""
    return WithJsonSchema(schema)


_TEXT = {"type": ["string", "number"]}
_TEXTS = _in_an_editor(anyOf=[_TEXT, {"type": "array", "items": _TEXT}])

Exclude = Annotated[str, AfterValidator(lambda text: "=".join(exclusion_parts(text)))]
Duration = Annotated[float, BeforeValidator(parse_duration), _in_an_editor(type="string", pattern=r"\d *[A-Za-z]+ *$")]
Share = Annotated[
    float, BeforeValidator(parse_share), _in_an_editor(type=["number", "string"], minimum=0, exclusiveMaximum=1)
]
Memory = Annotated[int, BeforeValidator(parse_memory), _in_an_editor(type="string", pattern=r"\d *[MGTmgt]")]
ShardCount = Annotated[int, Field(ge=1, le=MAX_SHARDS)]
Gpus = Annotated[int, Field(ge=1, le=1024)]
Sizes = Annotated[
    dict[Gpus, dict[str, Any]],
    AfterValidator(_checked_sizes),
    _in_an_editor(type="object", additionalProperties={"type": "object", "minProperties": 1}),
]
Patterns = Annotated[list[str], BeforeValidator(as_list), _TEXTS]


def _setting(default: Any, description: str) -> Any:
    """An editor shows the description."""
    return Field(default=default, description=description)


class Preflight(Strict):
    free_memory: Memory | None = _setting(None, "What each GPU must have free, such as 20GiB.")
    wait: Duration | None = _setting(None, "How long to wait for that, such as 5m.")


class Common(Strict):
    """What may be set for all steps and for one."""

    budget: Duration | None = _setting(None, "Wall time for a step, such as 20m.")
    confidence: Share = _setting(0.9, "Chance that all shards meet the budget.")
    margin: Share = _setting(0.05, "Part of the budget that is kept free on a slow set-up.")
    max_shards: ShardCount = _setting(16, "Most shards for a step.")
    budget_includes_setup: bool = _setting(True, "False makes it a budget for tests alone.")
    mirror_parallelism: bool = _setting(False, "vLLM's generator accepts mirror.amd.parallelism.")
    tests: Patterns = _setting([], "Commands, or globs over them, that go to one shard.")
    setup: Patterns = _setting([], "Commands, plugins or hooks that run on every shard.")
    after: Patterns = _setting([], "Commands or plugins that run once, when all shards have passed.")
    inside: Patterns = _setting([], "Scripts whose pytest may be cut. The rest of each runs on every shard.")
    split_within: Patterns = _setting([], "Files, as globs, whose tests may go to different shards.")
    never_split: Patterns = _setting([], "Commands, files or classes that stay whole.")
    harmless_hooks: Patterns = _setting([], "pytest hooks, as FILE or with a name, that each shard may run.")
    runtime_features: list[Feature] = _setting([], "Parts of the runtime that a job has said it needs.")
    collect: Literal["all", "own"] = _setting("all", "With own, a shard imports only its own files.")
    preflight: Preflight | bool | None = _setting(None, "Check the GPUs before any test.")
    style: Style | None = _setting(None, "One parallel step, or a named job for each shard. Unset keeps what it has.")
    share: bool | None = _setting(None, "A free shard takes the next test. Unset keeps what the step does.")
    sizes: Sizes = _setting({}, "Each smaller job that exists, by its GPUs, with the step keys that ask for it.")


class StepSettings(Common):
    gpus: Annotated[int, Field(ge=0)] | None = _setting(None, "GPUs that one job holds.")
    needs_gpus: dict[str, Gpus] = _setting(
        {}, "Units, as globs, and their GPUs. Any other needs the step's own number."
    )
    shards_itself: bool = _setting(False, "The step picks its own tests by the index, so only its count is planned.")
    queue: str | None = _setting(None, "Which queue's history to use.")
    together: list[list[str]] = _setting([], "Lists of units that share a shard.")
    apart: list[list[str]] = _setting([], "Lists of units of which no two share a shard.")
    alone: Patterns = _setting([], "Units that each get a shard to themselves.")
    _own: frozenset[str] = PrivateAttr(frozenset())
    _given: frozenset[str] = PrivateAttr(frozenset())

    @property
    def given(self) -> frozenset[str]:
        """The names that were set for this step or for all, and so have no default."""
        return self._given

    @property
    def own(self) -> frozenset[str]:
        """The names that were set for this very step."""
        return self._own


_NO_SETTINGS_OF_ITS_OWN = StepSettings.model_construct()


class Settings(Common):
    format: Literal[1] = _setting(1, "The version of this file's format.")
    pipelines: Patterns = _setting([], "Files and folders to read, in place of the usual ones.")
    interpolation: bool = _setting(True, "False if the pipeline is uploaded with --no-interpolation.")
    exclude: Annotated[list[Exclude], BeforeValidator(as_list), _TEXTS] = _setting(
        [], "Builds to leave out: build=N, build=N..M, branch=GLOB or env.NAME=VALUE."
    )
    steps: dict[str, StepSettings] = _setting({}, "Settings for single steps, by key.")

    def for_step(self, key: str) -> StepSettings:
        own = self.steps.get(key) or _NO_SETTINGS_OF_ITS_OWN
        inherited = {name: getattr(self, name) for name in Common.model_fields if name not in own.model_fields_set}
        added_up = {name: getattr(own, name) + getattr(self, name) for name in _ADDED_UP}
        merged = own.model_copy(update=inherited | added_up)
        merged._own = frozenset(own.model_fields_set)
        merged._given = merged._own | self.model_fields_set
        return merged


def as_pattern(entry: str) -> str:
    """An entry is also a glob, and `rm *` must not come to vouch for other commands."""
    return glob.escape(entry) if "*" in entry else entry


def with_entries(settings: StepSettings, answers: Iterable[Answer]) -> StepSettings:
    for name, entry in answers:
        settings = settings.model_copy(update={name: [*getattr(settings, name), as_pattern(entry)]})
    return settings


def with_more_tests(settings: Settings, tests: Mapping[str, list[str]]) -> Settings:
    """The settings with these commands, by step key, added to `tests`."""
    steps = dict(settings.steps)
    for key, texts in tests.items():
        own = steps.get(key) or StepSettings()
        steps[key] = own.model_copy(update={"tests": own.tests + [glob.escape(text) for text in texts]})
    return settings.model_copy(update={"steps": steps})


def with_flags(settings: Settings, named: Sequence[str], *, style: Style | None, share: bool | None) -> Settings:
    """The settings with `--style` and `--share`. A step's own setting outranks a flag, unless `--step` names it."""
    flags = {"style": style, "share": share}
    given = {name: value for name, value in flags.items() if value is not None}
    if not given:
        return settings
    steps = dict(settings.steps)
    for key in steps.keys() & set(named):
        steps[key] = steps[key].model_copy(update=given)
    return settings.model_copy(update={**given, "steps": steps})


def load_settings(path: Path | None = None) -> Settings:
    if path is None and not SETTINGS_PATH.exists():
        return Settings()
    return load_model(path or SETTINGS_PATH, Settings, newest_format=1)


def parse_settings(text: str) -> Settings:
    """For a text that is still to be saved as the settings."""
    return model_of(yamltree.parse(text, SETTINGS_PATH), Settings, newest_format=1)


def matches(text: str, patterns: list[str]) -> bool:
    """Whether the text is one of the patterns, or fits one as a glob."""
    return any(text == pattern.strip() or fnmatchcase(text, pattern.strip()) for pattern in patterns)


def matches_path(names: Iterable[str], patterns: list[str]) -> bool:
    """Whether one of the names fits a pattern, which may leave out a path's leading folders."""
    if not patterns:
        return False
    return any(map(_path_pattern(tuple(patterns)).fullmatch, names))


@lru_cache(maxsize=64)
def _path_pattern(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """One expression for all, since each of a step's units is held against them."""
    choices = []
    for pattern in map(str.strip, patterns):
        path = pattern.removeprefix("./")
        spellings = [pattern, path, path.replace("**/", "")]  # `**/` may also stand for no folder at all.
        if "[" in path:
            spellings.append(digested(path))  # A manifest names a case by a digest.
        choices += [*map(re.escape, spellings), *map(translate, spellings)]
    return re.compile(f"(?s:.*/)?(?:{'|'.join(dict.fromkeys(choices))})")


def may_part(settings: Common, folder: Folder, file: str, *, is_agreed: bool = False) -> bool:
    """Whether the file's tests may go to different shards. `is_agreed` stands in for `split_within`."""
    names = {file, folder.locate(file).as_posix()}
    if matches_path(names, settings.never_split):
        return False
    return is_agreed or matches_path(names, settings.split_within)
