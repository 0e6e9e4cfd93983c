"""vLLM's step files, which a generator of its own expands into Buildkite YAML."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import MappingProxyType

from shardplan import yamltree as tree
from shardplan.commands import shell
from shardplan.errors import InputError
from shardplan.model import Conventions, Folder, Obstacle, Step
from shardplan.pipeline.dialects.base import CommandHeader, Fields, JobText, MirrorName, WrittenMirror
from shardplan.pipeline.dialects.buildkite import Buildkite
from shardplan.pipeline.reading.fields import env_of, mapping, whole_number
from shardplan.quantities import parse_duration
from shardplan.yamltree import Node

_OWN_KEYS = frozenset(
    "device num_devices num_gpus num_nodes working_dir source_file_dependencies mirror automatic_shard".split()
)
_NOT_INHERITED_BY_MIRRORS = ("device", "gpu", "agents", "automatic_shard", "mirror", "label")
_AMD_JOB_NAME = re.compile(r"AMD: (.*?)(?: \((?:mi|gfx)\w+\))?")
_AMD_DEVICE = re.compile(r"(?:mi|gfx)\d+[a-z]?(?:_[a-z]+)?(?:_(?P<gpus>\d{1,3}))?")
_AMD_TIMEOUT_MINUTES = 180  # An AMD job with no timeout of its own gets this, and not its step's.
_CONFIG_FILE = "ci_config.yaml"
# vLLM's sharder parts the files that take longer than this. A step that was taken over from it says so in its `env`,
# which is the one field in which the generator is sure to accept a name of ours.
_LONG_FILE = "10m"
_LONG_FILE_VARIABLE = "SHARDPLAN_SPLIT_FILES_OVER"
_CONVENTIONS = Conventions(
    test_folders=("tests", "examples"), setup_scripts=(".buildkite/scripts/check-*", ".buildkite/scripts/install-*")
)
_CHECKOUT = Folder(mount="/vllm-workspace")

# What the generator puts round each command in a job's script.
_HEADER_COMMAND = re.compile(r'(?ms)^echo "\+\+\+ :test_tube: Command \(\d+/\d+\): [^"]*"$')
_GOES_ON_AFTER_FAILURE = " || CI_OVERALL_STATUS=1"
_TRACING_OR_FINAL_EXIT = re.compile(r"(?m)^(.*(ci_otel_|_CI_INFRA_OTEL_).*|exit \$+CI_OVERALL_STATUS)$\n?")


class Vllm(Buildkite):
    name = "vLLM"
    precedence = 10
    side_files = (_CONFIG_FILE,)
    command_header = CommandHeader(
        "+++ :test_tube: Command (",
        re.compile(r"\+\+\+ :test_tube: Command \((\d{1,6})/(\d{1,6})\): ?(.*)"),
        "+++ :test_tube: Command ({number}/{total}): {preview:.80}",
    )
    upload_hint = "Use `mode: generate`, or run `shardplan balance --write` before the generator."
    lone_block_is_a_script = False
    take_over_fields: Fields = MappingProxyType({"automatic_shard": False})
    take_over_env: Mapping[str, str] = MappingProxyType({_LONG_FILE_VARIABLE: _LONG_FILE})

    def default_paths(self) -> list[Path]:
        return [Path(".buildkite/test_areas")]

    def recognises(self, top: Fields, step_keys: set[str]) -> bool:
        return "group" in top or bool(_OWN_KEYS & step_keys)

    def describe(self, step: Step, fields: Fields) -> Step:
        device = str(fields.get("device") or fields.get("gpu") or "")
        is_amd = step.parent is not None or bool(_AMD_DEVICE.fullmatch(device))
        has_own_timeout = "timeout_in_minutes" in step.field_lines or (step.timeout_minutes and not step.parent)
        multi_node = _multi_node(step, fields)
        is_automatic = fields.get("automatic_shard", _automatic_by_default(step.path))
        step = step.with_limits(
            cannot_be_parallel=multi_node or step.limits.cannot_be_parallel,
            drops_variables=multi_node,
            no_follow_up=Obstacle(step.line, "vLLM's generator decides which steps run, and what they wait for"),
        )
        is_optional = step.scheduling.is_optional or fields.get("optional") is True
        return replace(
            step,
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
            parts_files_over_s=_parts_files_over_s(step, fields, is_automatic=bool(is_automatic)),
        )

    def mirrors(self, key: str, node: Node) -> list[WrittenMirror]:
        nodes = node.merged()
        if "mirror" not in nodes:
            return []
        inherited = {name: value.data() for name, value in nodes.items() if name not in _NOT_INHERITED_BY_MIRRORS}
        found = []
        for name, mirror in nodes["mirror"].merged().items():
            if mirror.real.kind == "map":
                own = mirror.data()
                found.append(WrittenMirror(f"{name}-{key}", mirror, own, inherited | own))
        return found

    def mirror_in(self, job_name: str) -> MirrorName | None:
        named = _AMD_JOB_NAME.fullmatch(job_name)
        return MirrorName("amd-", named[1]) if named else None

    def as_generated(self, text: str) -> str:
        return text.replace("'", '"')

    def read_job(self, command: str, env: Mapping[str, object]) -> JobText | None:
        if joined := str(env.get("VLLM_TEST_COMMANDS") or ""):
            return _job_text(_one_statement_a_line(joined))
        if "run-amd-test" in command:
            return replace(_job_text(command), is_only_a_launcher=True)
        if _HEADER_COMMAND.search(command) or _GOES_ON_AFTER_FAILURE in command:
            return _job_text(command)
        return None


def _stated_gpus(step: Step, fields: Fields, device: str) -> int | None:
    if step.settings.gpus is not None:
        return step.settings.gpus
    if fields.get("no_gpu") or "cpu" in device:
        return 0
    amd = _AMD_DEVICE.fullmatch(device)
    if amd and amd["gpus"]:
        return int(amd["gpus"])
    return whole_number(fields, "num_devices") or whole_number(fields, "num_gpus")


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
    return [mirror for mirror in mirrors if not (mirror.get("commands") or mirror.get("command"))]


def _parts_files_over_s(step: Step, fields: Fields, *, is_automatic: bool) -> float | None:
    """A mirror with no commands of its own runs its step's plan. It can say no, but not to its step's variable."""
    if step.parent and step.inherits_commands:
        return step.parent.parts_files_over_s
    has_own_env = not step.parent or "env" in step.field_lines
    limit = env_of(fields).get(_LONG_FILE_VARIABLE) if has_own_env else None
    mirrors_agree = all(mirror.get("automatic_shard", True) for mirror in _inheriting_mirrors(fields))
    if limit is None and not (is_automatic and mirrors_agree):
        return None
    try:
        return parse_duration(limit or _LONG_FILE)
    except ValueError as error:
        raise InputError(f"{_LONG_FILE_VARIABLE}: {error}", place=f"{step.path}:{step.line_of('env')}") from error


def _automatic_by_default(pipeline: Path) -> bool:
    for folder in (pipeline.parent / "..", pipeline.parent, Path(".buildkite")):
        config = folder / _CONFIG_FILE
        if config.is_file():
            return _sets_automatic_default(config.read_bytes(), config)
    return False


@lru_cache(maxsize=8)
def _sets_automatic_default(content: bytes, config: Path) -> bool:
    """Every step asks, so the answer is kept for as long as the file has this content."""
    root = tree.load(config).root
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


DIALECT = Vllm()
