"""Guards: one parallel step, in which each test stands behind a condition on the shard index.

This writes them and reads them back, along with those that people write. docs/internals/generated-steps.md gives the
reason for each form.
"""

import re
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

from shardplan.commands import shell
from shardplan.model import COUNT, INDEX, Command, Guard, GuardForm, RecordedGoal, Step, Target, Validator
from shardplan.pipeline import previews
from shardplan.pipeline.goal_flags import command_for, goal_in
from shardplan.pipeline.spelling import Block
from shardplan.runtime.plans import WRONG_SHARD_EXIT, shards_in_text

VALIDATOR_MESSAGE = "shardplan planned"
_MOST_INDEXES_LISTED = 16  # More would make the validator's line long, so they are given as ranges of digits.

# A variable as pipeline text spells it, with or without braces and a default.
_REFERENCE = r"(?:\$\$|\\\$|\$)(?:NAME\b|\{NAME(?:[:]?[-?][^}]*)?\})"
_INDEX = _REFERENCE.replace("NAME", INDEX)
_COUNT = _REFERENCE.replace("NAME", COUNT)
_NUMBER = r"""["']?(?P<number>0|[1-9]\d{0,5})(?!\d)["']?"""
_CASE_ON_THE_INDEX = re.compile(rf"""case\s+"?{_INDEX}"?\s+in\s""")
_ONLY_DECIDE = {"test", "[", "[[", "echo", "printf", "exit", ":", "true", "false"}

_COMPARISON = re.compile(
    rf"""(?:test|\[\[?)\s+"?{_INDEX}"?\s+(?P<operator>==?|!=|-eq|-ne)\s+{_NUMBER}(?:\s+\]\]?)?\s*"""
)
_MARKER_COMMAND = rf"""(?:echo "\+\+\+ shardplan run|(?:true|:) shardplan repeat) (\w+)(?: shard {_INDEX}")?"""
_MARKER = re.compile(rf"{_MARKER_COMMAND}[;\n]\s*")
_LEADING_ID = re.compile(r"true shardplan id \w+ && ")
_ON_EVERY_SHARD = re.compile(
    rf"(?:{_MARKER_COMMAND} && )?(?P<subshell>\(\s)shardplan_split \w+ (?P<shards>\d{{1,6}}([,-]\d{{1,6}})*) "
)

_HIDES_THE_VARIABLES = re.compile(rf'eval "unset {INDEX} {COUNT}; readonly {INDEX}={_INDEX} {COUNT}=\d+"')
_SAYS_HOW_TO_REPEAT = re.compile(
    r"shardplan_ends\(\) \{ \[ [$\\]*\? = 0 \] \|\|\s+"
    r"""echo "To repeat this shard: [\w\s:.$\\'-]*" >&2; \};\s+trap shardplan_ends EXIT;"""
)
_CASE_ON_BOTH = re.compile(rf"""case\s+"?{_INDEX}"?[/:]"?{_COUNT}"?\s+in\s""")
_ACCEPTED_PATTERN = re.compile(r"(?P<index>[\d\[\]-]+)(?:[/:](?P<count>\d{1,6}))?")
_DIGIT = re.compile(r"(\d)|\[(\d)-(\d)\]")
_INDEX_IS_BELOW = re.compile(rf"""{_INDEX}"?\s+-(?P<operator>lt|le)\s+{_NUMBER}""")
_COUNT_IS = re.compile(rf"""{_COUNT}"?\s+(?:==?|!=|-eq|-ne)\s+{_NUMBER}""")
_SAYS_NOTHING = Validator(None, None)


class _Branch(NamedTuple):
    shards: set[int]
    body: str


class _CaseArm(NamedTuple):
    patterns: list[str]
    body: str


def validator(count: int, dollar: str, goal: RecordedGoal | None, to_repeat: str = "") -> str:
    """Stops a job whose index or count is not the planned one. It then keeps both from all that the step runs.

    It means the same with blanks for its line breaks, as some runners of vLLM's make it.
    With `to_repeat`, the options by which `run` finds the step, a failed job ends by saying how to repeat it.
    """
    pairs = "|".join(f"{pattern}/{count}" for pattern in _patterns_below(count))
    given = f"{dollar}{INDEX}/{dollar}{COUNT}"
    lines = [
        f'case "{given}" in',
        f"  {pairs})",
        f'    eval "unset {INDEX} {COUNT}; readonly {INDEX}={dollar}{INDEX} {COUNT}={count}";;',
        "  *)",
        f'    echo "{VALIDATOR_MESSAGE} {count} shards but this job is {given}" >&2;',
        f'    echo "It was planned by: {command_for(goal or RecordedGoal(shards=count))}" >&2;',
        f'    echo "To plan again, run: shardplan balance --write" >&2; exit {WRONG_SHARD_EXIT};;',
        "esac",
    ]
    if to_repeat:
        lines[2:2] = [
            f"    shardplan_ends() {{ [ {dollar}? = 0 ] ||",
            f'      echo "To repeat this shard: shardplan run {to_repeat} --shard {dollar}{INDEX}" >&2; }};',
            "    trap shardplan_ends EXIT;",
        ]
    return Block("\n".join(lines))


def _patterns_below(count: int) -> list[str]:
    """`case` patterns for just the indexes below the count, with no leading zeros."""
    if count <= _MOST_INDEXES_LISTED:
        return [str(index) for index in range(count)]
    digits = str(count)
    patterns = ["[0-9]"] + ["[1-9]" + "[0-9]" * more for more in range(1, len(digits) - 1)]
    # Any other index starts like the count, and then has a lower digit.
    for at, digit in enumerate(map(int, digits)):
        lowest = 0 if at else 1
        if digit > lowest:
            lower = f"[{lowest}-{digit - 1}]" if digit - 1 > lowest else str(lowest)
            patterns.append(digits[:at] + lower + "[0-9]" * (len(digits) - at - 1))
    return patterns


def guarded(text: str, step: Step, test: Command, target: Target) -> str:
    """The entry that runs `text`, which is the test as the runtime needs it, on the test's shards."""
    line = _behind_its_guard(text, step, test, target)
    is_timed_by_preview = step.prints_headers or step.joined
    if is_timed_by_preview and previews.commands_named(line[: previews.LENGTH], step.tests) != [test]:
        # The guard leaves too little of the command in sight to tell it from another.
        return f"true shardplan id {test.id} && {line}"
    return line


def _behind_its_guard(text: str, step: Step, test: Command, target: Target) -> str:
    shards = target.shards_of[test.id]
    index = target.dollar + INDEX
    marker = ""
    if not step.prints_headers:
        marker = f'echo "+++ shardplan run {test.id} shard {index}"'
    elif test.nth > 1:
        # It prints nothing. It tells a command that the step really has twice from a guard that was copied.
        marker = f"true shardplan repeat {test.id}"
    announcement = f" {marker};" if marker else ""

    if len(shards) == 1:
        opening = f'if [ "{index}" = "{shards[0]}" ]; then{announcement}'
        # A matrix may fill in several commands where the text shows one.
        filled = {each.text for _, each in step.in_each_combination(test)} - {test.text}
        is_compound = any(map(shell.is_compound, filled))
        return enclosed(opening, text, ["fi"], isolate=test.changes_shell or is_compound)
    if len(shards) < target.count:
        return f'case "{index}" in {"|".join(map(str, shards))}){announcement} {shell.in_subshell(text)};; esac'
    return f"{marker} && {shell.in_subshell(text)}" if marker else shell.in_subshell(text)


def enclosed(opening: str, command: str, closing: list[str], *, isolate: bool) -> str:
    """With `isolate`, the command changes the shell's state, which must not reach the commands after it."""
    # Reading back takes one pair of parentheses for ours, so a command that has its own gets a second.
    wants_a_subshell = isolate or shell.is_compound(command) or shell.unwrap(command, "(") is not None
    # A later `wait` cannot see a job that a subshell started.
    if wants_a_subshell and not shell.ends_in_background(command):
        command = shell.in_subshell(command)
    elif shell.needs_a_line_of_its_own(command):
        return "\n".join([opening, command, *closing])
    return "; ".join([f"{opening} {command}", *closing])


def read_guards(text: str, count: int) -> list[Guard]:
    """The commands behind a guard. There are none if the text is no guard that we know."""
    if leading_id := _LEADING_ID.match(text):
        text = text[leading_id.end() :]
    if "shardplan_split " in text and (on_all := _ON_EVERY_SHARD.match(text)):
        body = shell.unwrap(text[on_all.start("subshell") :], "(")
        shards = tuple(shards_in_text(on_all["shards"]))
        return [Guard(body, shards, "all", subshell=True, marker=on_all[1])] if body else []
    if INDEX not in text:
        return []
    if comparison := _COMPARISON.match(text):
        return _short_guard(comparison, text[comparison.end() :])
    if _CASE_ON_THE_INDEX.match(text):
        return _guards_of(_case_branches(text, count), "case")
    return _guards_of(_if_branches(text, count), "if")


def _short_guard(comparison: re.Match[str], rest: str) -> list[Guard]:
    """`test INDEX != N || command`, or `test INDEX = N && command`."""
    form: GuardForm = "or" if _is_negated(comparison) else "and"
    if not rest.startswith("||" if form == "or" else "&&"):
        return []
    body = rest[2:].strip()
    shards = (int(comparison["number"]),)
    for opener in "({":
        if (inner := shell.unwrap(body, opener)) is not None:
            return [Guard(inner, shards, form, subshell=True)]
    return [Guard(body, shards, form)]


def _guards_of(branches: list[_Branch], form: GuardForm) -> list[Guard]:
    guards = []
    for branch in branches:
        shards = tuple(sorted(branch.shards))
        marker = _MARKER.match(branch.body)
        body = branch.body[marker.end() :] if marker else branch.body
        for command in _commands_in(body):
            inner = shell.unwrap(command, "(")
            guards.append(Guard(inner or command, shards, form, inner is not None, marker[1] if marker else None))
    return guards


def _commands_in(body: str) -> list[str]:
    """A lone command is kept to the letter, with its comment or `;`."""
    spans = shell.statements(body, ("\n", ";"))
    commands = [body] if len(spans) == 1 else [body[start:end] for start, end in spans]
    return [command for command in commands if command not in (":", "true")]


def _if_branches(text: str, count: int) -> list[_Branch]:
    tokens = own_tokens(text, "if", "fi")
    keywords = [token for token in tokens if token.kind == "keyword" and _belongs_to_the_if(token)]
    branches = []
    shards: set[int] = set()
    taken: set[int] = set()
    for keyword, following in pairwise(keywords):
        part = text[keyword.end : following.start].strip(" ").removesuffix(";").strip()
        if keyword.text in ("if", "elif"):
            named = _shards_of_condition(part, count)
            if named is None:
                return []
            shards = named - taken
            continue
        if keyword.text == "else":
            shards = set(range(count)) - taken
        taken |= shards
        if not _stops_the_job(part):
            branches.append(_Branch(shards, part))
    return branches


def _belongs_to_the_if(keyword: shell.Token) -> bool:
    return not keyword.inside or keyword.text in ("then", "elif", "else")


def _shards_of_condition(condition: str, count: int) -> set[int] | None:
    """The shards for which comparisons that are joined by `||` hold, or None if it is anything else."""
    shards = set()
    for side in condition.split("||"):
        comparison = _COMPARISON.fullmatch(side.strip())
        if not comparison:
            return None
        named = {int(comparison["number"])}
        if _is_negated(comparison):
            shards |= set(range(count)) - named
        else:
            shards |= named
    return shards


def _is_negated(comparison: re.Match[str]) -> bool:
    return comparison["operator"] in ("!=", "-ne")


def _case_branches(text: str, count: int) -> list[_Branch]:
    branches = []
    taken: set[int] = set()
    for arm in _case_arms(text):
        shards: set[int] = set()
        for pattern in arm.patterns:
            numbers = range(count) if pattern == "*" else _numbers_in(pattern)
            if numbers is None and not _stops_the_job(arm.body):
                return []
            shards.update(numbers or ())
        if not _stops_the_job(arm.body):
            branches.append(_Branch(shards - taken, arm.body.removesuffix(";").rstrip()))
        taken |= shards
    return branches


def read_validator(text: str) -> Validator | None:
    if INDEX not in text:
        return None
    text, hides = _HIDES_THE_VARIABLES.subn("", text)
    text = _SAYS_HOW_TO_REPEAT.sub("", text)
    if not _only_checks(text):
        return None
    is_a_case = _CASE_ON_BOTH.match(text) or _CASE_ON_THE_INDEX.match(text)
    validator = _accepted_by_case(text) if is_a_case else _accepted_by_comparisons(text)
    is_ours = VALIDATOR_MESSAGE in text
    return replace(validator, is_ours=is_ours, hides_variables=hides > 0, goal=goal_in(text) if is_ours else None)


def _only_checks(text: str) -> bool:
    """Whether it does nothing but decide, and can fail the job."""
    programs = [call.words[0] if call.words else "" for call in shell.calls(text)]
    if not programs or not set(programs) <= _ONLY_DECIDE:
        return False
    if _stops_the_job(text) or ":?" in text:
        return True
    # Under `-e`, a bare comparison fails the job by itself.
    is_bare = not text.startswith("if") and not {"echo", "true", "printf", "exit"} & set(programs)
    return is_bare and programs[0] in ("test", "[", "[[")


def _accepted_by_case(text: str) -> Validator:
    arms = _case_arms(text)
    if not any(arm.patterns == ["*"] and _stops_the_job(arm.body) for arm in arms):
        return _SAYS_NOTHING
    indexes: set[int] = set()
    counts = set()
    for arm in arms:
        if _stops_the_job(arm.body):
            continue
        for pattern in arm.patterns:
            accepted = _ACCEPTED_PATTERN.fullmatch(pattern)
            numbers = accepted and _numbers_in(accepted["index"])
            if not accepted or numbers is None:
                return _SAYS_NOTHING
            indexes.update(numbers)
            if accepted["count"]:
                counts.add(int(accepted["count"]))
    return Validator(frozenset(indexes), frozenset(counts) or None)


def _accepted_by_comparisons(text: str) -> Validator:
    indexes = None
    if below := _INDEX_IS_BELOW.search(text):
        limit = int(below["number"])
        indexes = frozenset(range(limit + 1 if below["operator"] == "le" else limit))
    count = _COUNT_IS.search(text)
    return Validator(indexes, frozenset([int(count["number"])]) if count else None)


def own_tokens(text: str, opener: str, closer: str) -> list[shell.Token]:
    """The tokens of a construct that spans the whole text, less those of the constructs within it."""
    tokens = [token for token in shell.tokens(text.rstrip("; ")) if token.kind != "comment"]
    if not tokens or tokens[0].kind != "keyword" or (tokens[0].text, tokens[-1].text) != (opener, closer):
        return []
    if not all(token.inside for token in tokens[1:-1]):
        return []
    return [token for token in tokens if len(token.inside) <= 1]


def _case_arms(text: str) -> list[_CaseArm]:
    """There are none where the text is not one `case`, or where one arm falls through to the next."""
    tokens = own_tokens(text, "case", "esac")
    arms = []
    patterns: list[str] = []
    body_start = None
    for token in tokens[3:]:  # The first three are `case SUBJECT in`.
        if body_start is None:
            if token.kind != "pattern":
                body_start = token.end
            elif token.text not in ("|", "(", "\n"):
                patterns.append(token.text)
        elif token.kind == "operator" and token.text in (";&", ";;&"):
            return []
        elif (token.kind, token.text) == ("operator", ";;") or token is tokens[-1]:
            arms.append(_CaseArm(patterns, text[body_start : token.start].strip()))
            patterns = []
            body_start = None
    return arms


def _numbers_in(pattern: str) -> list[int] | None:
    """The indexes that a `case` pattern such as `2`, `[0-3]` or `1[0-9]` stands for."""
    places = _DIGIT.findall(pattern)
    if _DIGIT.sub("", pattern) or not 0 < len(places) <= 6 or pattern.count("[") > 3:
        return None
    choices = [range(int(digit or low), int(digit or high) + 1) for digit, low, high in places]
    # No index has a leading zero.
    return [int("".join(map(str, digits))) for digits in product(*choices) if digits[0] or len(digits) == 1]


def _stops_the_job(text: str) -> bool:
    """Whether it only reports and then fails."""
    calls = [call.words for call in shell.calls(text)]
    if not all(words and words[0] in _ONLY_DECIDE for words in calls):
        return False
    return any(words[0] == "false" or (words[0] == "exit" and words[1:] not in ((), ("0",))) for words in calls)
