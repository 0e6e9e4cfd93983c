"""Finds the checkout's pipeline files."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from shardplan import yamltree
from shardplan.commands import checkout
from shardplan.config import SETTINGS_PATH, Settings
from shardplan.errors import InputError
from shardplan.pipeline import vllm
from shardplan.pipeline.guards import VALIDATOR_MESSAGE
from shardplan.pipeline.jobs import PRINTED_START

# The agent looks for these, in this order, when an upload names no file.
_USUAL_FILES = tuple(
    Path(folder, name + suffix)
    for folder, name in (("", "buildkite"), (".buildkite", "pipeline"), ("buildkite", "pipeline"))
    for suffix in (".yml", ".yaml")
)
_BUILDKITE_FOLDERS = {".buildkite", "buildkite"}
_NOT_OUR_OWN_BUILDS = set("test tests testdata fixtures examples templates vendor third_party".split())
_FILE = r"""["']?([\w./-]+\.ya?ml)["']?"""
_UPLOAD = r"buildkite-agent\s+pipeline\s+upload\b"
_UPLOADS_A_FILE = re.compile(rf"{_UPLOAD}(?:\s+--[\w=-]+)*[\s<]+{_FILE}(?![\w$])|\bcat\s+{_FILE}\s*\|\s*{_UPLOAD}")
_NAMES_A_SCRIPT = re.compile(r"(?<![\w$}/.-])[\w./-]+\.(?:ba)?sh\b")
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")


def find_pipelines(given: Sequence[Path], settings: Settings | None = None) -> list[Path]:
    """The files and folders that were named, or else the default ones. Raises InputError if there is none."""
    paths = _files_in(given) if given else default_pipelines(settings or Settings())
    if paths:
        return paths
    if given:
        raise InputError(f"no pipeline in {', '.join(map(str, given))}", hint="Name a file.")
    hint = "Name a file, run `shardplan init` to look in other folders, or try `shardplan example demo`."
    raise InputError("no pipeline in pipelines/, .buildkite/pipeline.yml or .buildkite/test_areas/", hint=hint)


def default_pipelines(settings: Settings) -> list[Path]:
    """Those of the settings, or the usual ones, and what they upload.

    A file in `.buildkite` with a step that we sharded is always among them, so that `check` never passes one unread.
    """
    sharded = filter(_has_a_generated_step, yaml_files_under(SETTINGS_PATH.parent))
    return _with_uploads([*_listed_or_usual(settings), *sharded], settings)


def all_pipelines(settings: Settings) -> list[Path]:
    """The default pipelines, and then every other in the checkout, unless the settings list them."""
    if settings.pipelines or vllm.USUAL_FOLDER.is_dir():
        # vLLM's other files look alike, but go through other generators.
        return default_pipelines(settings)
    candidates = [*_listed_or_usual(settings), *_USUAL_FILES, *_files_in_buildkite_folders()]
    return _with_uploads(list(filter(_lists_steps, candidates)), settings)


def yaml_files_under(top: Path) -> Iterator[Path]:
    """All but those of other projects that it holds, such as a submodule, an installed package or a plugin."""
    for folder, inner, names in os.walk(top):
        inner[:] = sorted(name for name in inner if not _is_another_project(Path(folder, name)))
        for name in sorted(names):
            if name.endswith((".yml", ".yaml")):
                yield Path(folder, name)


def _is_another_project(folder: Path) -> bool:
    if folder.name in (".git", "node_modules"):
        return True
    signs = ("pyvenv.cfg", "conda-meta", ".git", "plugin.yml", ".buildkite/shardplans", SETTINGS_PATH)
    return any(os.path.lexists(folder / sign) for sign in signs)


def _files_in_buildkite_folders() -> list[Path]:
    found = []
    for path in yaml_files_under(Path()):
        at = next((at for at, name in enumerate(path.parts) if name in _BUILDKITE_FOLDERS), None)
        if at is not None and _NOT_OUR_OWN_BUILDS.isdisjoint(path.parts[:at]):
            found.append(path)
    return found


def _listed_or_usual(settings: Settings) -> list[Path]:
    listed = list(map(Path, settings.pipelines))
    for path in listed:
        if not _files_in([path]) or not path.exists():
            hint = "Paths start at the checkout's root."
            raise InputError(f"`pipelines` lists {path}, where there is no pipeline", place=SETTINGS_PATH, hint=hint)
    if found := _files_in(listed) or _yaml_files(Path("pipelines")):
        return found
    plain = [path for path in _USUAL_FILES if path.parent == SETTINGS_PATH.parent and path.is_file()]
    return plain[:1] + _yaml_files(vllm.USUAL_FOLDER)


def _has_a_generated_step(path: Path) -> bool:
    text = checkout.text_of(path)
    text = _COMMENT.sub("", text) if "shardplan" in text else ""
    return VALIDATOR_MESSAGE in text or PRINTED_START in text


def _lists_steps(path: Path) -> bool:
    """A template that only becomes YAML as it is uploaded does not."""
    with suppress(InputError):
        root = yamltree.load(path, allow_repeats=True).root
        steps = root and root.merged().get("steps")
        return bool(steps and steps.real.kind == "list")
    return False


def _with_uploads(paths: Sequence[Path], settings: Settings) -> list[Path]:
    found: dict[Path, Path] = {}
    pending = list(paths)
    while pending:
        path = pending.pop(0)
        if path.resolve() not in found:
            found[path.resolve()] = path
            pending += filter(_lists_steps, _uploaded_by(path, settings))
    return list(found.values())


def _uploaded_by(pipeline: Path, settings: Settings) -> Iterator[Path]:
    """The files that it, or a script that it names, uploads by a fixed name."""
    text = _COMMENT.sub("", checkout.text_of(pipeline))
    scripts = [_COMMENT.sub("", checkout.text_of(Path(name))) for name in dict.fromkeys(_NAMES_A_SCRIPT.findall(text))]
    for line in "\n".join([text, *scripts]).replace("\\\n", " ").splitlines():
        # A file that is uploaded the other way spells its variables otherwise than we would write them.
        if "buildkite-agent" not in line or ("--no-interpolation" in line) == settings.interpolation:
            continue
        for upload in _UPLOADS_A_FILE.finditer(line):
            path = Path(upload[1] or upload[2])
            if not path.is_absolute() and ".." not in path.parts:
                yield path


def _files_in(paths: Sequence[Path]) -> list[Path]:
    """The files, and those in the folders, each once."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = _yaml_files(path) if path.is_dir() else [path]
        found |= {file.resolve(): file for file in files}
    return list(found.values())


def _yaml_files(folder: Path) -> list[Path]:
    not_pipelines = (SETTINGS_PATH.name, vllm.CONFIG_FILE)
    files = [*folder.glob("*.yml"), *folder.glob("*.yaml")]
    return sorted(path for path in files if path.name not in not_pipelines)
