"""How the runtime gets to a command's pytest without the command noticing, or why it cannot.

PYTHONPATH and PYTEST_PLUGINS carry it, unless the command reads or replaces them. Shims at the front of PATH then set
them as pytest starts, which works only for a pytest that is found through PATH.
"""

import re
from collections.abc import Mapping
from itertools import pairwise
from posixpath import basename

from shardplan.commands.texts import without_comments
from shardplan.commands.wrappers import is_python, unwrapped
from shardplan.model import Effects, Route

_PATH = "PYTHONPATH"
_PLUGINS = "PYTEST_PLUGINS"
_NO_AUTOLOAD = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"

_ASKS_FOR_THE_RUNTIME = re.compile(r"\$\{?SHARDPLAN_PATH|[\"']SHARDPLAN_PATH")
_REMEDY = (
    "Activate the environment in an earlier command of the step and call a plain `pytest`, or end the script's "
    "PYTHONPATH with ${SHARDPLAN_PATH:+:$SHARDPLAN_PATH}"
)
_IS_ISOLATED = "starts Python with {option}, which ignores the PYTHONPATH that brings the runtime. Remove that option"

_SHIMMED = re.compile(r"pytest|py\.test|python3?|coverage|tox|uv|poetry|pdm|pipenv|hatch")
_HAVE_AN_ENVIRONMENT = ("uv", "poetry", "pdm", "pipenv", "hatch", "pixi", "conda", "micromamba")
_TOX_FILES = ("tox.ini", "setup.cfg")
_KEEPS_THE_PATH = ("env", "time", "timeout", "nice", "nohup", "stdbuf", "xvfb-run", "xargs", "exec", "command")
_PUTS_A_FOLDER_FIRST = re.compile(r"(?m)^(export +)?PATH *[:+?]?= *(?!\"?\$+[{(]?PATH\b)\S")
_STARTS_A_CONTAINER = re.compile(r"\bdocker(-compose)? (?!exec )(\S+ )*?run ")
_IN_A_CONTAINERS_SCRIPT = re.compile(rf" -\w*c .*({_PATH}|{_PLUGINS})")
_ONLY_PRINTS = re.compile(r"\s*@?(echo|printf) [^|>&;`(]*")
_IGNORES_VARIABLES = re.compile(r"-[bBdiOPqsSuvx]*[IE]\w*")
_ISOLATED_IN_PYTHON_CODE = re.compile(r"""["'](-[IE])["'],[^\]\n]*["']pytest["']""")


def route_of(text: str, effects: Effects, env: Mapping[str, str]) -> Route:
    for words in effects.calls:
        if why := _why_it_drops_the_variables(words):
            return Route(problem=why)
    texts = [file.text for file in effects.files_read]
    if not any(_PLUGINS in code for code in (text, *texts)) and (why := _why_its_container_lacks_it(effects)):
        return Route(problem=why)
    if found := _ISOLATED_IN_PYTHON_CODE.search("\n".join(texts)):
        return Route(problem=_IS_ISOLATED.format(option=found[1]))

    if not texts:
        # A function of the step's set-up shows only in the calls.
        texts = [line for line in map(" ".join, effects.calls) if line not in text]
    code = "\n".join([text, *texts])
    if _PATH not in code and _PLUGINS not in code:
        return Route()
    code = without_comments(code).replace("$$", "$")

    if _ASKS_FOR_THE_RUNTIME.search(code) or _is_found_by_the_shims(effects, code):
        return Route(hides=tuple(name for name in (_PATH, _PLUGINS) if _lines_that_read(name, code)))

    problem = _why_the_path_cannot_carry_it(effects, code)
    if _only_extends(_PLUGINS, code):
        extends_unless_empty = re.search(rf"\$\{{{_PATH}:?\+", code) is not None
        return Route(plain_path=extends_unless_empty, problem=problem)
    if _NO_AUTOLOAD in env or re.search(rf"\b{_NO_AUTOLOAD}\b", code):
        return Route(problem=f"reads {_PLUGINS}, and its pytest may not be the one on the PATH. {_REMEDY}")
    # pytest also finds the runtime among the installed plugins.
    return Route(hides=(_PLUGINS,), problem=problem)


def _why_it_drops_the_variables(words: tuple[str, ...]) -> str | None:
    before = _before_pytest(words)
    if not before:
        return None
    may_be_python = any(is_python(word) or "$" in word for word in before)
    keeps_the_path = any(re.match(r"PATH=\$+\{?PATH", word) for word in before)
    meets_a_shim = keeps_the_path and _is_shimmed(words)

    for previous, word in pairwise(before):
        if may_be_python and _IGNORES_VARIABLES.fullmatch(word):
            return _IS_ISOLATED.format(option=word)
        if previous == "env" and word in ("-", "-i", "--ignore-environment") and not meets_a_shim:
            return 'clears the environment that brings the runtime. Keep PATH="$PATH", and call a plain `pytest`'
    if "sudo" in before:
        return "starts pytest with sudo, which drops the PYTHONPATH that brings the runtime"
    return None


def _why_its_container_lacks_it(effects: Effects) -> str | None:
    """A container gets the runtime as this command's `docker run` starts it, and `docker exec` then finds it there."""
    for call in effects.reached_runner_calls:
        if "sudo" in call.container:
            return "starts its container with sudo, which drops the PATH that brings the runtime"
        if "exec" in call.container and not any(_STARTS_A_CONTAINER.search(" ".join(words)) for words in effects.calls):
            return "runs its tests in a container that the runtime cannot enter. Start it there, with `docker run`"
    return None


def _is_found_by_the_shims(effects: Effects, code: str) -> bool:
    """Whether each pytest is seen to be started by a name that the shims at the front of PATH stand for."""
    files = effects.files_read
    if effects.unread_source or _PUTS_A_FOLDER_FIRST.search(code):
        return False
    if any(file.name.endswith(".py") and "pytest" in file.text for file in files):
        return False  # nox has environments of its own, and other Python code starts what it likes.

    starts_pytest = False
    for words in effects.calls:
        if any(map(_changes_the_path, words)):
            return False
        command = _without_assignments(words)
        program = basename(unwrapped(command)[0]) if command else ""

        if program == "tox":
            # Its plugin adds the runtime for the commands of tox.ini, so those must run no script.
            return _is_shimmed(words) and bool(files) and files[-1].name.endswith(_TOX_FILES)

        if program in ("docker", "docker-compose") and "run" in words:
            arguments = " ".join(words[words.index("run") :])
            if _IN_A_CONTAINERS_SCRIPT.search(arguments):
                return False  # The container's own shell would find the runtime there.
            starts_pytest = True
        elif _before_pytest(words) is not None:
            # A value in the command's own text is given the runtime.
            has_its_own_value = not files and words[0].startswith(f"{_PATH}=")
            if not _is_shimmed(words) and not has_its_own_value:
                return False
            starts_pytest = True
        elif _looked_up(words) in _HAVE_AN_ENVIRONMENT and "run" in words and program != "python":
            return False  # Such a wrapper puts its own environment first for the script that it runs.
    return starts_pytest


def _why_the_path_cannot_carry_it(effects: Effects, code: str) -> str:
    unseen = "and its pytest may not be the one on the PATH, so the runtime would not reach it"
    if not _only_extends(_PATH, code):
        return f"reads {_PATH}, {unseen}. {_REMEDY}"
    if any(file.name.endswith(_TOX_FILES) for file in effects.files_read):
        return ""  # The tox plugin adds the runtime after the project's own value.
    if _sets_the_path_anew(effects, code):
        return f"sets {_PATH} anew, {unseen}. {_REMEDY}"
    return ""


def _sets_the_path_anew(effects: Effects, code: str) -> bool:
    """A value that is set for another program does no harm."""
    values = re.findall(rf"(?m)^export +{_PATH} *:?= .*", code)  # As a Makefile spells it.
    for words in effects.calls:
        is_for_pytest = _before_pytest(words) and "docker" not in words
        is_lasting = words[:1] == ("export",) or not _without_assignments(words)
        if is_for_pytest or is_lasting:
            values += [word for word in words if word.startswith(f"{_PATH}=")]

        # `unset` and `env -u` take the variable by its bare name. So does mpirun's -x, which passes it on.
        is_named = _PATH in words and ("-x", _PATH) not in pairwise(words)
        if is_named and (is_for_pytest or "unset" in words):
            return True

    if not effects.files_read:
        return False  # A value in the command's own text is given the runtime.
    return any(value.count(_PATH) == 1 for value in values)


def _lines_that_read(name: str, code: str) -> list[str]:
    """Every mention is a read, unless it is seen to set the variable, or only to pass it on."""
    sets = rf"(?<![\w${{(:]){name} *:?=(?!=)"
    passes_on = rf"(?<![\w-])(export|unset|pass_?env *=|-e|--env|-u|-x)( +[\w*]+)* +{name}\b(?! *[?+:]?=)|^\s+{name}$"
    found = []
    for line in code.splitlines():
        if name in line:
            rest = re.sub(f"{sets}|{passes_on}", "", line)
            if re.search(rf"\b{name}\b", rest):
                found.append(line)
    return found


def _only_extends(name: str, code: str) -> bool:
    """Whether the value is at most added to or printed. The runtime then passes through, and leaves before any test."""
    assigned = rf"\b{name} *:?= *((?:\$\([^)]*\)|\"[^\"]*\"|[^\s;])+)"
    plain = rf"\$({name}\b|\({name}\)|\{{{name}(:?-)?\}})|\{{env:{name}:?\}}"
    unless_empty = rf"\$\{{{name}:?\+[:,]?\"?\$\{{?{name}\}}?\"?[:,]?\}}"

    forms = set()
    for line in _lines_that_read(name, code):
        if _ONLY_PRINTS.fullmatch(line):
            continue
        for value in re.findall(assigned, line):
            rest = value
            for form in (unless_empty, plain):
                if re.search(form, rest):
                    forms.add(form)
                    rest = re.sub(form, "", rest)
            line = line.replace(value, rest)
        if _lines_that_read(name, line):
            return False
    # The two forms differ on an empty value, and the job can stand in for only one of them.
    return len(forms) < 2


def _before_pytest(words: tuple[str, ...]) -> tuple[str, ...] | None:
    """The assignments, wrappers and options of a call of pytest. None for another call, as of pip."""
    for at, word in enumerate(words):
        if not word.endswith(("pytest", "py.test")) or "=" in word:
            continue
        before = words[:at]
        wrappers = [other for other in _without_assignments(before) if other not in ("exec", "command")]
        is_the_program = len(unwrapped((*wrappers, word))) == 1
        if is_the_program or "docker" in wrappers or wrappers[-1:] == ["-m"]:
            return before
    return None


def _looked_up(words: tuple[str, ...]) -> str:
    """The first word that the PATH is searched for, past the wrappers that leave the PATH as it is."""
    for previous, word in pairwise(("", *words)):
        if not re.match(r"\w+=|-|\d", word) and word not in _KEEPS_THE_PATH and previous != "-u":
            return word
    return ""


def _is_shimmed(words: tuple[str, ...]) -> bool:
    return bool(_SHIMMED.fullmatch(_looked_up(words)))


def _changes_the_path(word: str) -> bool:
    return basename(word) in ("activate", "workon") or bool(_PUTS_A_FOLDER_FIRST.match(word))


def _without_assignments(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(word for word in words if not re.match(r"\w+=", word))
