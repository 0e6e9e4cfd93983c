"""vLLM's dialect: step files that a generator of its own expands into Buildkite YAML.

A step may describe a second job, its mirror, which is read as a plain step of its own.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from shardplan import yamltree
from shardplan.commands import remembered, shell
from shardplan.config import Settings, StepSettings
from shardplan.errors import InputError
from shardplan.model import Conventions, Folder, Obstacle, Step
from shardplan.pipeline.buildkite import plain_step
from shardplan.pipeline.fields import Fields, dependencies, env_of, label_of, mapping, steps_in, whole_number
from shardplan.quantities import parse_duration
from shardplan.runtime.plans import MIRROR_VARIABLE
from shardplan.yamltree import Node

NAME = "vLLM"
USUAL_FOLDER = Path(".buildkite/test_areas")
CONFIG_FILE = "ci_config.yaml"
SHARDER_FIELD = "automatic_shard"
JOINED_COMMANDS = "VLLM_TEST_COMMANDS"  # The variable in which an AMD job gets its commands.

OWN_KEYS = frozenset(
    "device num_devices num_gpus num_nodes working_dir source_file_dependencies mirror automatic_shard".split()
)
_COUNTS = frozenset(["num_devices", "num_gpus"])
_NOT_INHERITED_BY_MIRRORS = ("device", "gpu", "agents", SHARDER_FIELD, "mirror", "label")
_AMD_JOB_NAME = re.compile(r"AMD: (.*?)(?: \((?:mi|gfx)\w+\))?")
_AMD_DEVICE = re.compile(r"(?:mi|gfx)\d+[a-z]?(?:_[a-z]+)?(?:_(?P<gpus>\d{1,3}))?")
_AMD_TIMEOUT_MINUTES = 180  # An AMD job with no timeout of its own gets this, and not its step's.
# vLLM's sharder parts the files that take longer than this. A step that was taken over from it says so in its `env`,
# which is the one field in which the generator is sure to accept a name of ours.
_LONG_FILE = "10m"
_LONG_FILE_VARIABLE = "SHARDPLAN_SPLIT_FILES_OVER"
_CONVENTIONS = Conventions(
    test_folders=("tests", "examples"), setup_scripts=(".buildkite/scripts/check-*", ".buildkite/scripts/install-*")
)
# Hundreds of an upload's steps start this one long script, which shows nothing of their commands.
OF_A_GENERATED_AMD_STEP = Conventions(setup_scripts=("*/run-amd-test.sh",))
_CHECKOUT = Folder(mount="/vllm-workspace")

# What the generator puts round each command in a job's script.
_HEADER_COMMAND = re.compile(r'(?ms)^echo "\+\+\+ :test_tube: Command \(\d+/\d+\): [^"]*"$')
_GOES_ON_AFTER_FAILURE = " || CI_OVERALL_STATUS=1"
_TRACING_OR_FINAL_EXIT = re.compile(r"(?m)^(.*(ci_otel_|_CI_INFRA_OTEL_).*|exit \$+CI_OVERALL_STATUS)$\n?")


@dataclass(frozen=True)
class CommandHeader:
    """The line that a generator has a job print before each command."""

    start: str  # The literal text that the line starts with.
    pattern: re.Pattern[str]  # Its groups are the command's number, the total, and a preview of the command.
    template: str  # The line, with a place for each of those three.


COMMAND_HEADER = CommandHeader(
    "+++ :test_tube: Command (",
    re.compile(r"\+\+\+ :test_tube: Command \((\d{1,6})/(\d{1,6})\): ?(.*)"),
    "+++ :test_tube: Command ({number}/{total}): {preview:.80}",
)


class MirrorName(NamedTuple):
    key_prefix: str
    label: str  # That of the step which it mirrors.


@dataclass(frozen=True)
class JobText:
    """The commands of a finished job, with whatever a generator put round them taken off."""

    script: str = ""
    items: Sequence[str] = ()  # In place of `script`, where the job shows where each list item ends.
    stops_at_failure: bool = True
    is_only_a_launcher: bool = False  # The real commands ran in a container that this one started.


def recognises(root: Node) -> bool:
    return "group" in root.merged() or any(OWN_KEYS & item.merged().keys() for item in steps_in(root))


def describe(step: Step, fields: Fields) -> Step:
    """The step, read so far as plain Buildkite, with what the generator's own fields and ways say about it."""
    device = str(fields.get("device") or fields.get("gpu") or "")
    is_amd = step.parent is not None or bool(_AMD_DEVICE.fullmatch(device))
    has_own_timeout = "timeout_in_minutes" in step.field_lines or (step.timeout_minutes and not step.parent)
    multi_node = _multi_node(step, fields)
    is_automatic = fields.get(SHARDER_FIELD, _automatic_by_default(step.path))
    step = step.with_limits(
        cannot_be_parallel=multi_node or step.limits.cannot_be_parallel,
        drops_variables=multi_node,
        no_follow_up=Obstacle(step.line, "vLLM's generator decides which steps run, and what they wait for"),
    )
    is_optional = step.scheduling.is_optional or fields.get("optional") is True
    return replace(
        step,
        dialect=NAME,
        scheduling=replace(step.scheduling, device=device, is_optional=is_optional),
        stated_gpus=_stated_gpus(step, fields, device),
        folder=_CHECKOUT.entered(str(fields.get("working_dir") or "tests")),
        generated_key=_generated_key(step),
        default_timeout_minutes=_AMD_TIMEOUT_MINUTES if is_amd and not has_own_timeout else None,
        joined=is_amd or bool(_inheriting_mirrors(fields)),
        prints_headers=not is_amd,
        stops_at_failure=is_amd,  # For other steps, a build's CONTINUE_ON_FAILURE decides.
        conventions=_CONVENTIONS,
        other_sharder="vLLM's automatic_shard" if is_automatic else "",
        is_one_job_for_its_sharder=bool(multi_node or fields.get("no_plugin") or (is_amd and fields.get("dind", True))),
        parts_files_over_s=_parts_files_over_s(step, fields, is_automatic=bool(is_automatic)),
    )


def variables_on_take_over(step: Step) -> dict[str, str]:
    """What records, in its `env`, all that the step had agreed to by using vLLM's sharder."""
    if not step.parts_files_over_s or step.inherits_commands:
        return {}
    return {_LONG_FILE_VARIABLE: _LONG_FILE}


def without_variables_of_take_over(env: Fields) -> dict[str, object]:
    """A limit that the user has changed is theirs, and stays."""
    return {name: value for name, value in env.items() if (name, value) != (_LONG_FILE_VARIABLE, _LONG_FILE)}


def keeping_mirrors_whole(step: Step, fields: Fields, size: Fields) -> dict[str, object]:
    """The keys by which a smaller job's mirrors keep their own hardware, and know that they have it."""
    mirrors = {}
    for name, mirror in mapping(fields.get("mirror")).items():
        own: dict[str, object] = {}
        if not isinstance(mirror, dict):
            continue
        if size.keys() & _COUNTS and not mirror.keys() & _COUNTS:
            own["num_devices"] = _gpus_of_device(str(mirror.get("device"))) or step.gpus
        if _inherits_commands(mirror):
            own["env"] = {MIRROR_VARIABLE: "1"}
        mirrors[name] = own
    return {"mirror": mirrors} if mirrors else {}


def why_not_a_size(step: Step, fields: Fields, size: Fields, gpus: int) -> str:
    if step.dialect != NAME and (names := sorted(size.keys() & OWN_KEYS)):
        return f"sets `{names[0]}`, which only vLLM's generator knows; give this step `sizes` of its own"
    if names := sorted(size.keys() & OWN_KEYS - _COUNTS - {"device"}):
        return f"sets `{names[0]}`, which is the same in every job; keep the keys that ask for GPUs"
    if (asked := _gpus_asked_for(size, str(size.get("device")))) not in (None, gpus):
        return f"asks for {asked} devices; list a size under its own number of GPUs"
    if fields.get("mirror") and (names := sorted(size.keys() - _COUNTS - set(_NOT_INHERITED_BY_MIRRORS))):
        return f"sets `{names[0]}`, which its mirror would inherit; keep `num_devices`, `device` or `agents`"
    return ""


def mirrors_in(node: Node, key: str = "") -> dict[str, Node]:
    """The mirrors of the step with this key, by their own keys."""
    written = node.merged().get("mirror")
    mirrors = written.merged() if written else {}
    return {f"{name}-{key}": mirror for name, mirror in mirrors.items() if mirror.real.kind == "map"}


def settings_of(key: str, node: Node, settings: Settings) -> StepSettings:
    """A mirror with no commands of its own runs its step's plan, which must keep whole what the mirror does."""
    own = settings.for_step(key)
    for mirror_key, mirror in mirrors_in(node, key).items():
        if _inherits_commands(mirror.data()):
            own = own.model_copy(update={"never_split": own.never_split + settings.for_step(mirror_key).never_split})
    return own


def mirror_fields(mirror: Node, parent: Node) -> Fields:
    """With those that it inherits."""
    inherited = {name: value for name, value in parent.data().items() if name not in _NOT_INHERITED_BY_MIRRORS}
    return inherited | mapping(mirror.data())


def mirror_step(key: str, node: Node, fields: Fields, parent: Step, settings: Settings) -> Step:
    """A mirror as a plain step, with no commands yet."""
    own = node.data()
    inherits_commands = _inherits_commands(own)
    own_settings = _mirror_settings(settings.for_step(key), parent.settings, inherits_commands)
    mirror = plain_step(key, node, fields, own_settings, parent.path)
    return replace(
        mirror,
        label=label_of(own) or parent.label,
        env={**parent.env, **env_of(own)},
        has_full_checkout=parent.has_full_checkout,
        scheduling=replace(mirror.scheduling, waits_for=dependencies(own) or parent.scheduling.waits_for),
        parent=parent,
        inherits_commands=inherits_commands,
        inherits_count="parallelism" not in own,
    )


def default_timeout(step: Step) -> int | None:
    """What the generator would give the step if it had no timeout of its own."""
    return _AMD_TIMEOUT_MINUTES if step.runs_joined else None


def mirror_in(job_name: str) -> MirrorName | None:
    """What a finished job's name says, if it is that of a mirror."""
    named = _AMD_JOB_NAME.fullmatch(job_name)
    return MirrorName("amd-", named[1]) if named else None


def command_headers() -> tuple[CommandHeader, ...]:
    """Those of all generators."""
    return (COMMAND_HEADER,)


def as_generated(step: Step, text: str) -> str:
    """A command or a variable's value as it reaches the upload."""
    return text.replace("'", '"') if step.dialect == NAME else text


def job_text(command: str, env: Mapping[str, object]) -> JobText:
    """What a job with this command and environment ran, whether or not the generator made it."""
    if joined := str(env.get(JOINED_COMMANDS) or ""):
        return _job_text(_one_statement_a_line(joined))
    if "run-amd-test" in command:
        return replace(_job_text(command), is_only_a_launcher=True)
    if _HEADER_COMMAND.search(command) or _GOES_ON_AFTER_FAILURE in command:
        return _job_text(command)
    return JobText(command)


def _inherits_commands(mirror: Fields) -> bool:
    return not (mirror.get("commands") or mirror.get("command"))


def _mirror_settings(own: StepSettings, parent: StepSettings, inherits_commands: bool) -> StepSettings:
    """A command that a mirror shares with its step must have the same role in both, and be cut in the same way."""
    roles = {}
    for name in ("tests", "setup", "after", "inside", "split_within"):
        roles[name] = getattr(parent, name) + ([] if inherits_commands else getattr(own, name))
    roles["never_split"] = parent.never_split + own.never_split
    shards_itself = own.shards_itself or (parent.shards_itself and inherits_commands)
    return own.model_copy(update={**roles, "shards_itself": shards_itself})


def _stated_gpus(step: Step, fields: Fields, device: str) -> int | None:
    if step.settings.gpus is not None:
        return step.settings.gpus
    if fields.get("no_gpu") or "cpu" in device:
        return 0
    return _gpus_asked_for(fields, device)


def _gpus_asked_for(fields: Fields, device: str) -> int | None:
    return _gpus_of_device(device) or whole_number(fields, "num_devices") or whole_number(fields, "num_gpus")


def _gpus_of_device(device: str) -> int | None:
    amd = _AMD_DEVICE.fullmatch(device)
    return int(amd["gpus"]) if amd and amd["gpus"] else None


def _generated_key(step: Step) -> str:
    if step.parent:
        return step.parent.generated_key and step.key.removesuffix(step.parent.key) + step.parent.generated_key
    if step.has_key:
        return ""
    return re.sub(r"[ ,+:./]", "-", re.sub(r"[()%]", "", step.label.lower()))


def _multi_node(step: Step, fields: Fields) -> Obstacle | None:
    if (whole_number(fields, "num_nodes") or 1) == 1:
        return None
    return Obstacle(step.line_of("num_nodes"), "a multi-node step's containers never get the shard variables")


def _inheriting_mirrors(fields: Fields) -> list[Fields]:
    mirrors = [mirror for mirror in mapping(fields.get("mirror")).values() if isinstance(mirror, dict)]
    return list(filter(_inherits_commands, mirrors))


def _parts_files_over_s(step: Step, fields: Fields, *, is_automatic: bool) -> float | None:
    """A mirror with no commands of its own runs its step's plan. It can say no, but not to its step's variable."""
    if step.parent and step.inherits_commands:
        return step.parent.parts_files_over_s
    has_own_env = not step.parent or "env" in step.field_lines
    limit = env_of(fields).get(_LONG_FILE_VARIABLE) if has_own_env else None
    mirrors_agree = all(mirror.get(SHARDER_FIELD, True) for mirror in _inheriting_mirrors(fields))
    if limit is None and not (is_automatic and mirrors_agree):
        return None
    try:
        return parse_duration(limit or _LONG_FILE)
    except ValueError as error:
        raise InputError(f"{_LONG_FILE_VARIABLE}: {error}", place=f"{step.path}:{step.line_of('env')}") from error


@remembered
def _automatic_by_default(pipeline: Path) -> bool:
    for folder in (pipeline.parent / "..", pipeline.parent, Path(".buildkite")):
        config = folder / CONFIG_FILE
        if config.is_file():
            return _sets_automatic_default(Path(os.path.normpath(config)))
    return False


@remembered
def _sets_automatic_default(config: Path) -> bool:
    root = yamltree.load(config).root
    return bool(root and mapping(root.data()).get("automatic_shard_default"))


def _one_statement_a_line(joined: str) -> str:
    """An AMD job has its commands joined with ` && `."""
    try:
        spans = shell.statements(joined, ("\n", "&&"))
    except shell.ShellSyntaxError:
        return joined
    return "\n".join(joined[start:end] for start, end in spans)


def _job_text(script: str) -> JobText:
    _before_the_first, *parts = _HEADER_COMMAND.split(script)
    return JobText(script, [_as_written(part) for part in parts], _GOES_ON_AFTER_FAILURE not in script)


def _as_written(part: str) -> str:
    """The command that stands between two of the generator's headers."""
    text = _TRACING_OR_FINAL_EXIT.sub("", part).strip()
    if not text.endswith(_GOES_ON_AFTER_FAILURE):
        return text
    text = text.removesuffix(_GOES_ON_AFTER_FAILURE)
    try:
        return (shell.unwrap(text, "(") or shell.unwrap(text, "{") or text).strip()
    except shell.ShellSyntaxError:
        return text[1:-1].strip()
