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
_IGNORES_VARIABLES = re.compile(r"-[bBdiOPqsSuvx]*[IE]\w*")
_ISOLATED_IN_PYTHON_CODE = re.compile(r"""["'](-[IE])["'],[^\]\n]*["']pytest["']""")


def route_of(text: str, effects: Effects, env: Mapping[str, str]) -> Route:
    for words in effects.calls:
        if why := _why_it_drops_the_variables(words):
            return Route(problem=why)
    texts = [file.text for file in effects.files_read]
    if found := _ISOLATED_IN_PYTHON_CODE.search("\n".join(texts)):
        return Route(problem=_IS_ISOLATED.format(option=found[1]))

    # A function of the step's set-up shows only in the calls.
    in_functions = [line for line in map(" ".join, effects.calls) if line not in text]
    code = "\n".join([text, *(texts or in_functions)])
    if _PATH not in code and _PLUGINS not in code:
        return Route()
    code = without_comments(code).replace("$$", "$")

    read = tuple(name for name in (_PATH, _PLUGINS) if _lines_that_read(name, code))
    if _ASKS_FOR_THE_RUNTIME.search(code) or _is_found_by_the_shims(effects, code):
        return Route(read)
    if _PLUGINS in read and not _only_extends(_PLUGINS, code):
        # pytest also finds the runtime among the installed plugins.
        if "PYTEST_DISABLE_PLUGIN_AUTOLOAD" in (*env, *re.findall(r"\w+", code)):
            return Route(problem=f"reads {_PLUGINS}, and its pytest may not be the one on the PATH. {_REMEDY}")
        return Route((_PLUGINS,), problem=_why_the_path_cannot_carry_it(effects, code))
    extends_unless_empty = bool(re.search(rf"\$\{{{_PATH}:?\+", code))
    return Route(plain_path=extends_unless_empty, problem=_why_the_path_cannot_carry_it(effects, code))


def _why_it_drops_the_variables(words: tuple[str, ...]) -> str | None:
    before = _before_pytest(words) or ()
    for previous, word in pairwise(before):
        if _IGNORES_VARIABLES.fullmatch(word) and any(is_python(other) or "$" in other for other in before):
            return _IS_ISOLATED.format(option=word)
        clears = previous == "env" and word in ("-", "-i", "--ignore-environment")
        keeps_the_shims = any(re.match(r"PATH=\$+\{?PATH", other) for other in before)
        if clears and not (keeps_the_shims and _SHIMMED.fullmatch(_program_of(words))):
            return 'clears the environment that brings the runtime. Keep PATH="$PATH", and call a plain `pytest`'
    if "sudo" in before:
        return "starts pytest with sudo, which drops the PYTHONPATH that brings the runtime"
    return None


def _before_pytest(words: tuple[str, ...]) -> tuple[str, ...] | None:
    """The assignments, wrappers and options of a call of pytest. None for another call, as of pip."""
    for at, word in enumerate(words):
        if word.endswith(("pytest", "py.test")) and "=" not in word:
            wrappers = tuple(other for other in _without_assignments(words[:at]) if other not in ("exec", "command"))
            if "docker" in wrappers or len(unwrapped((*wrappers, word))) == 1 or "-m" in wrappers[-1:]:
                return words[:at]
    return None


def _program_of(words: tuple[str, ...]) -> str:
    """The first word that the PATH is searched for, past the wrappers that leave the PATH as it is."""
    for previous, word in pairwise(("", *words)):
        if not re.match(r"\w+=|-|\d", word) and word not in _KEEPS_THE_PATH and previous != "-u":
            return word
    return ""


def _without_assignments(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(word for word in words if not re.match(r"\w+=", word))


def _lines_that_read(name: str, code: str) -> list[str]:
    """Every mention is a read, unless it is seen to set the variable, or only to pass it on."""
    sets = rf"(?<![\w${{(:]){name} *:?=(?!=)"
    names = rf"(?<![\w-])(export|unset|pass_?env *=|-e|--env|-u|-x)( +[\w*]+)* +{name}\b(?! *[?+:]?=)|^\s+{name}$"
    lines = [line for line in code.splitlines() if name in line]
    return [line for line in lines if re.search(rf"\b{name}\b", re.sub(f"{sets}|{names}", "", line))]


def _only_extends(name: str, code: str) -> bool:
    """Whether the value is only added to or printed. The runtime then passes through, and leaves before any test."""
    plain = rf"\$({name}\b|\({name}\)|\{{{name}(:?-)?\}})|\{{env:{name}:?\}}"
    unless_empty = rf"\$\{{{name}:?\+[:,]?\"?\$\{{?{name}\}}?\"?[:,]?\}}"
    forms = set()
    for line in _lines_that_read(name, code):
        if re.fullmatch(r"\s*@?(echo|printf) [^|>&;`(]*", line):
            continue
        for value in re.findall(rf"\b{name} *:?= *((?:\$\([^)]*\)|\"[^\"]*\"|[^\s;])+)", line):
            rest = value
            for form in (unless_empty, plain):
                rest, count = re.subn(form, "", rest)
                forms.update([form] * count)
            line = line.replace(value, rest)
        if _lines_that_read(name, line):
            return False
    # The two forms differ on an empty value, and the job can stand in for only one of them.
    return len(forms) < 2


def _why_the_path_cannot_carry_it(effects: Effects, code: str) -> str:
    unseen = "and its pytest may not be the one on the PATH, so the runtime would not reach it"
    if not _only_extends(_PATH, code):
        return f"reads {_PATH}, {unseen}. {_REMEDY}"
    if any(file.name.endswith(_TOX_FILES) for file in effects.files_read):
        return ""  # The tox plugin adds the runtime after the project's own value.

    # A value that is set for another program does no harm. One in the command's own text is given the runtime.
    lasting = [words for words in effects.calls if words[:1] == ("export",) or not _without_assignments(words)]
    for_pytest = [words for words in effects.calls if _before_pytest(words) and "docker" not in words]
    values = [word for words in (*lasting, *for_pytest) for word in words if word.startswith(f"{_PATH}=")]
    values += re.findall(rf"(?m)^export +{_PATH} *:?= .*", code)
    naming_it = [words for words in effects.calls if _PATH in words and f" -x {_PATH} " not in " ".join(words)]
    is_unset = any("unset" in words or words in for_pytest for words in naming_it)  # mpirun's -x passes it on.
    if is_unset or (effects.files_read and any(value.count(_PATH) == 1 for value in values)):
        return f"sets {_PATH} anew, {unseen}. {_REMEDY}"
    return ""


def _is_found_by_the_shims(effects: Effects, code: str) -> bool:
    """Whether each pytest is seen to be started by a name that the shims at the front of PATH stand for."""
    files = effects.files_read
    if effects.unread_source or _PUTS_A_FOLDER_FIRST.search(code):
        return False
    if any(file.name.endswith(".py") and "pytest" in file.text for file in files):
        return False  # nox has environments of its own, and other Python code starts what it likes.

    starts_pytest = False
    for words in effects.calls:
        if any(_PUTS_A_FOLDER_FIRST.match(word) or basename(word) in ("activate", "workon") for word in words):
            return False
        started = _program_of(words)
        program = basename(unwrapped(_without_assignments(words) or (":",))[0])
        if program == "tox":
            # Its plugin adds the runtime for the commands of tox.ini, so those must run no script.
            return bool(_SHIMMED.fullmatch(started) and files and files[-1].name.endswith(_TOX_FILES))
        if program in ("docker", "docker-compose") and "run" in words:
            if re.search(rf" -\w*c .*({_PATH}|{_PLUGINS})", " ".join(words[words.index("run") :])):
                return False  # The container's own shell would find the runtime there.
            starts_pytest = True
        elif _before_pytest(words) is not None:
            if not _SHIMMED.fullmatch(started) and (files or not words[0].startswith(f"{_PATH}=")):
                return False
            starts_pytest = True
        elif started in _HAVE_AN_ENVIRONMENT and "run" in words and program != "python":
            return False  # Such a wrapper puts its own environment first for the script that it runs.
    return starts_pytest
