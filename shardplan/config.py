"""The settings file, `.buildkite/shardplan.yml`."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr

from shardplan.model import Folder, Style
from shardplan.quantities import parse_duration, parse_memory, parse_share
from shardplan.runtime.ownership import digested
from shardplan.schema import Strict, load_model

SETTINGS_PATH = Path(".buildkite/shardplan.yml")
STORE_PATH = Path("timing_data")
# A step has its own and the top level's.
_ADDED_UP = ("tests", "setup", "after", "inside", "split_within", "never_split", "harmless_hooks")
MAX_SHARDS = 500  # Buildkite's default quota of jobs in one upload


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def exclusion_parts(text: str) -> tuple[str, str]:
    """`env.NAME` alone means any value."""
    rule = re.fullmatch(r"(build|branch)=(.+)|(env\.\w+)(?:=(.*))?", text.strip())
    if not rule:
        raise ValueError(f"{text!r} is no rule; write build=83851, build=100..120, branch=GLOB or env.NAME=VALUE")
    return rule[1] or rule[3], rule[2] or ("*" if rule[4] is None else rule[4])


Exclude = Annotated[str, AfterValidator(lambda text: "=".join(exclusion_parts(text)))]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Share = Annotated[float, BeforeValidator(parse_share)]
Memory = Annotated[int, BeforeValidator(parse_memory)]
ShardCount = Annotated[int, Field(ge=1, le=MAX_SHARDS)]
Patterns = Annotated[list[str], BeforeValidator(as_list)]


class Preflight(Strict):
    free_memory: Memory | None = None
    wait: Duration | None = None


class Common(Strict):
    """What may be set for all steps and for one."""

    budget: Duration | None = None
    confidence: Share = 0.9
    margin: Share = 0.05
    max_shards: ShardCount = 16
    budget_includes_setup: bool = True
    mirror_parallelism: bool = False
    tests: Patterns = []
    setup: Patterns = []
    after: Patterns = []
    inside: Patterns = []
    split_within: Patterns = []
    never_split: Patterns = []
    harmless_hooks: Patterns = []
    collect: Literal["all", "own"] = "all"
    preflight: Preflight | bool | None = None
    style: Style | None = None  # With none, a step keeps the style that it has.
    share: bool | None = None  # With none, a step that shares work goes on sharing.


class StepSettings(Common):
    gpus: Annotated[int, Field(ge=0)] | None = None
    shards_itself: bool = False
    queue: str | None = None
    together: list[list[str]] = []
    apart: list[list[str]] = []
    alone: Patterns = []
    _own: frozenset[str] = PrivateAttr(frozenset())

    @property
    def own(self) -> frozenset[str]:
        """The names that were set for this very step."""
        return self._own


class Settings(Common):
    format: Literal[1] = 1
    pipelines: Patterns = []
    interpolation: bool = True
    exclude: Annotated[list[Exclude], BeforeValidator(as_list)] = []
    steps: dict[str, StepSettings] = {}

    def for_step(self, key: str) -> StepSettings:
        own = self.steps.get(key) or StepSettings.model_construct()
        inherited = {name: getattr(self, name) for name in Common.model_fields if name not in own.model_fields_set}
        added_up = {name: getattr(own, name) + getattr(self, name) for name in _ADDED_UP}
        merged = own.model_copy(update=inherited | added_up)
        merged._own = frozenset(own.model_fields_set)
        return merged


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
