"""What a call that cannot be seen into looks to be for.

A purpose never gives a command its role. It decides whether `inside` covers the call, and what `init` may propose.
"""

import re
from pathlib import Path
from posixpath import basename

from shardplan.commands.texts import text_of
from shardplan.commands.wrappers import container_call, past_options
from shardplan.model import Purpose

_SERVE_THEIR_MACHINE = frozenset(
    "add-apt-repository apt-key dpkg update-alternatives sysctl systemctl service journalctl dmesg zip xz zstd".split()
)
_TOUCHES_OWN_CONTAINERS = re.compile(
    r"((container|image|network|volume|system|builder|compose) )?"
    r"(ls|ps|inspect|logs|port|top|stats|wait|cp|build|pull|create|connect|start|stop|kill|rm|down|prune)\b"
)
_DOCKER_OPTIONS_WITH_A_VALUE = {"-f", "--file", "-p", "--project-name", "--profile", "--env-file", "--context", "-H"}
_DETACHES = re.compile(r"-[it]*d[it]*|--detach(=(?!false).*)?|--wait")
_LOGS = re.compile(r"(?i)(?<![a-z])(logs?|reports?|results?|junit|cov|coverage|htmlcov|screenshots?|traces?)(?![a-z])")
_A_PACKAGE = re.compile(r"\b(dist|wheels?|wheelhouse)/|\.(whl|deb|rpm|jar)\b")
_COVERAGE_CONFIG_FILES = (".coveragerc", ".coveragerc.toml", "pyproject.toml", "setup.cfg", "tox.ini")

_WORD = r"(^|[-_.:])({})($|[-_.:(])"
_NAMED_LIKE_PUBLISHING = re.compile(_WORD.format("publish|deploy|release|push|upload|promote|notify"))
_NAMED_LIKE_A_TEST = re.compile(_WORD.format("(run|unit)?tests?|e2e|specs?|tox|nox|benchmarks?"))
_NAMED_LIKE_SET_UP = re.compile(_WORD.format("install|setup|prepare|download|fetch|bootstrap|build|generate|seed|wait"))
_CHANGES_WHAT_IS_SHARED = re.compile(
    r"(terraform|tofu|pulumi|kubectl|helm) (apply|up|create|install|upgrade|delete|destroy)\b"
    r"|buildkite-agent (meta-data set|step update)\b"
)
_COPIES = ("aws", "gsutil", "gcloud", "az", "rclone", "rsync", "scp")
_REMOTE_PLACE = re.compile(r"\w+://|[\w@.${}-]+:|\$")
_SENDS_A_FILE = re.compile(r"-[a-zA-Z]*[TF]|--(upload-file|form)")


def purpose_of(words: tuple[str, ...]) -> Purpose:
    """`words` start at the real program."""
    program, *arguments = words
    program = basename(program)
    if purpose := _of_its_own_job(program, tuple(arguments)):
        return purpose

    plain = [word for word in arguments if not word.startswith("-")]
    scripts = [basename(word) for word in plain[:1] if word.endswith((".py", ".sh"))]
    verbs = [word for word in plain[:2] if re.fullmatch(r"[\w:-]+", word)]
    names = [program, *scripts, *verbs]
    if any(map(_NAMED_LIKE_PUBLISHING.search, names)) or _sends_something_away(program, arguments, plain):
        return "publishes"
    if any(map(_NAMED_LIKE_A_TEST.search, names)) and not any(map(_NAMED_LIKE_SET_UP.search, names)):
        return "tests"
    return "unknown"


def _of_its_own_job(program: str, arguments: tuple[str, ...]) -> Purpose | None:
    if program in _SERVE_THEIR_MACHINE:
        return "own job"
    if program in ("docker", "docker-compose"):
        return _of_docker(program, arguments)
    if program == "coverage" and arguments[:1] in (("report",), ("combine",)):
        settings = [*arguments, *(text_of(Path(name)) for name in _COVERAGE_CONFIG_FILES)]
        return None if re.search(r"fail[-_]under|--rcfile", " ".join(settings)) else "own logs"
    if program != "buildkite-agent":
        return None
    match arguments:
        case ("oidc", "request-token", *_) | ("redactor", *_):
            return "own job"
        case ("artifact", "upload", paths):
            are_logs = all(_LOGS.search(path) and not _A_PACKAGE.search(path) for path in paths.split(";"))
            return "own logs" if are_logs else None
    return None


def _of_docker(program: str, arguments: tuple[str, ...]) -> Purpose | None:
    if "--push" in arguments:
        return None
    rest = past_options(arguments, _DOCKER_OPTIONS_WITH_A_VALUE)
    if rest[:1] == ("compose",):
        rest = past_options(rest[1:], _DOCKER_OPTIONS_WITH_A_VALUE)
    if _TOUCHES_OWN_CONTAINERS.match(" ".join(rest)):
        return "own job"
    if rest[:1] in (("run",), ("up",)) and any(map(_DETACHES.fullmatch, rest)):
        return "service"
    # What the container is given is read by itself.
    return "own job" if container_call((program, *arguments)) else None


def _sends_something_away(program: str, arguments: list[str], plain: list[str]) -> bool:
    if "--push" in arguments or _CHANGES_WHAT_IS_SHARED.match(" ".join([program, *plain])):
        return True
    if program == "curl":
        return any(map(_SENDS_A_FILE.fullmatch, arguments))
    is_a_copy = program in ("rsync", "scp") or not {"cp", "sync", "rsync", "copy", "mv"}.isdisjoint(plain)
    return program in _COPIES and is_a_copy and bool(plain and _REMOTE_PLACE.match(plain[-1]))
