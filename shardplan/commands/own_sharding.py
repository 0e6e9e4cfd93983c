"""Whether the count of a step that shards itself can be changed by `parallelism` alone."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardplan.commands import index, plugins
from shardplan.commands.hooks import read_hooks
from shardplan.commands.index import SHARDER, THE_INDEX
from shardplan.model import COUNT, INDEX, Obstacle, Step

_READ_WITH_NO_DEFAULT = re.compile(rf"\$\{{?{INDEX}(_COUNT)?\b(?!:?[-=+])")
_DEFAULT = re.compile(r"\$+\{(\w+):?[-=][^}]*\}")
_COUNT_FLAG = re.compile(
    r"--((num|total|test)[-_](shards|splits|groups?|nodes)|(shard|test-group)[-_]count|splits|shards|parallelism)"
    r"""[= ]+["']?\d+\b|--(shard|partition)[= ]\S*/\d+\b"""
)
_PARTS = r"(SHARD|SPLIT|NODE|PARTITION|CHUNK|SLICE)"
_COUNT_VARIABLE = re.compile(
    rf"""\b(\w*({_PARTS}S?_(COUNT|TOTAL)|(NUM|TOTAL|N)_{_PARTS}S|PARALLELISM)|SHARDS|SPLITS|{COUNT})=["']?\d+\b""",
    re.IGNORECASE,
)
_COMPARISON = re.compile(r"(\S+)\s+(?:-eq|-ne|-lt|-gt|-le|-ge|==?|!=)\s+(\S+)\s+\]")
_SAYS_ONLY_IF_PARALLEL = ("", "0", "1")  # To compare the count with these asks only whether the step is parallel.
_PART_OF_A_TOTAL = re.compile(r"(?<![\w.])(?P<part>%[nN]|\d+) ?(/|of) ?(?P<total>\d+)(?![\w.])")
_STARTS_A_CONTAINER = re.compile(r"\b(docker|podman)\b.* (run|exec)\b")


class _Text(NamedTuple):
    """Something that the step's jobs run or are given."""

    line: int
    name: str
    text: str


def obstacle_to_counting(step: Step, count: int) -> Obstacle | None:
    """What rules out this count. With the step's present count, what rules out planning it at all."""
    return next(_obstacles(step, count), None)


def why_not_one_job(step: Step) -> str | None:
    """What is seen to need the index and count, which Buildkite leaves unset in a step of one job."""
    texts = _texts_of(step)
    is_in_a_container = step.containers or any(_STARTS_A_CONTAINER.search(each.text) for each in texts)
    if is_in_a_container and _runs_exec(step):
        return "`shardplan exec` in a container exits 78 without them"
    for each in texts:
        if _READ_WITH_NO_DEFAULT.search(each.text):
            return f"{each.name} reads them with no default"
    return None


def works_as_one_job(step: Step) -> bool:
    """Whether all that picks its tests is seen to do without the index and count. One job today shows that too."""
    if why_not_one_job(step):
        return False
    if step.count == 1:
        return True
    texts = [each.text for each in _texts_of(step)]
    for text in texts:
        if any(found[0] != "shardplan exec" for found in SHARDER.finditer(text)):
            return False
    return _runs_exec(step) or any(INDEX in _DEFAULT.findall(text) for text in texts)


def shows_its_sharding(step: Step) -> bool:
    """Whether anything that could be read picks tests by the index, or something could not be read."""
    if step.limits.unseen or any(command.effects.doubt for command in step.commands):
        return True
    if any(map(index.a_conftest_reads_the_index, step.tests)):
        return True
    return any(INDEX in each.text or SHARDER.search(each.text) for each in _texts_of(step))


def _obstacles(step: Step, count: int) -> Iterator[Obstacle]:
    yield from filter(None, (step.limits.cannot_be_parallel, step.limits.unreadable, step.limits.ambiguous))
    if step.matrix:
        yield Obstacle(step.line_of("matrix"), "Buildkite allows no `parallelism` on a matrix step")
    yield from index.unknown_count(step)
    for entry in step.entries:
        if entry.validator or any(command.guard for command in entry.commands):
            why = "its guards or its check of the index are written for one count"
            yield Obstacle(entry.line, f"{why}; take `shards_itself` off to plan those too")

    yield from _counts_written_elsewhere(step)
    if count > 1:
        yield from index.pinned_in_env(step)
        yield from plugins.lost_shard_variables(step)
    if count > 1 and step.count == 1:
        yield from plugins.publishers(step)


def _counts_written_elsewhere(step: Step) -> Iterator[Obstacle]:
    remedy = f"so `parallelism` alone cannot change it; take it from {COUNT}"
    texts = _texts_of(step)
    for each in texts:
        if written := _written_count(each.text, step):
            yield Obstacle(each.line, f"the count is also in {each.name}, as `{written}`, {remedy}")
        if comparison := _comparison_of_the_count(each.text):
            why = f"{each.name} holds the count against a number of its own, in `{comparison}`"
            yield Obstacle(each.line, f"{why}, so it may fail at any other")

    for found in _PART_OF_A_TOTAL.finditer(step.label):
        if found["part"].startswith("%") or int(found["total"]) == step.count:
            yield Obstacle(step.line_of("label"), f"the count is also in its label, as `{found[0]}`; write `%N/%t`")

    if not any(COUNT in each.text or SHARDER.search(each.text) for each in texts):
        for command in step.commands:
            text = command.foreign_flags or command.text
            if index.picks_by_index(text) or command.effects.reads_index:
                yield Obstacle(command.line, f"`{text}` reads the index and never the count, {remedy}")


def _written_count(text: str, step: Step) -> str | None:
    """A default, as in `${NAME:-4}`, is no written count, since the job's own value outranks it."""
    text = _DEFAULT.sub(r"$\1", text)
    if found := _COUNT_FLAG.search(text) or _COUNT_VARIABLE.search(text):
        return found[0]
    if step.count == 1:
        return None

    # Under any other name, the present count is told by standing beside the index, in place of the count's variable.
    spellings = [rf"(?<![\w.>&-]){step.count}(?![\w.>])"]
    for name, value in step.env.items():
        if value == str(step.count):
            spellings.append(rf"\$\{{?{re.escape(name)}\b")
    for line in text.splitlines():
        if THE_INDEX.search(line) and COUNT not in line and re.search("|".join(spellings), line):
            return line.strip()
    return None


def _comparison_of_the_count(text: str) -> str | None:
    """A test such as `[ "$N" = 4 ]`, where N is the count or a copy of it."""
    text = _DEFAULT.sub(r"$\1", text)
    counts = {COUNT, *re.findall(rf"""(\w+)=["']?\$+\{{?{COUNT}""", text)}
    indexes = {INDEX, *re.findall(rf"""(\w+)=["']?\$+\{{?{THE_INDEX.pattern}""", text)}
    for found in _COMPARISON.finditer(text):
        sides = {side.strip("\"'${}\\") for side in found.groups()}
        if sides & counts and sides - counts - indexes - set(_SAYS_ONLY_IF_PARALLEL):
            return found[0].removesuffix("]").strip()
    return None


def _runs_exec(step: Step) -> bool:
    return any(command.effects.runs_exec for command in step.commands)


def _texts_of(step: Step) -> list[_Text]:
    """Its commands, their scripts, its variables, and the hooks that read the index."""
    texts = []
    for entry in step.entries:
        texts.append(_Text(entry.line, "its command", entry.text))
        for command in entry.commands:
            texts += [_Text(entry.line, name, text) for name, text in command.effects.files_read]

    for field, variables in (("env", step.env), ("plugins", plugins.container_variables(step))):
        for name, value in variables.items():
            if name not in (INDEX, COUNT):
                texts.append(_Text(step.line_of(field), f"its `{field}`", f"{name}={value}"))

    # A hook serves every step, so it counts only if it has to do with sharding.
    for _, effects in read_hooks():
        if effects.reads_index:
            texts += [_Text(step.line, name, text) for name, text in effects.files_read]
    return [each._replace(text=_as_run(each.text)) for each in texts]


def _as_run(text: str) -> str:
    """Without comment lines, and with continued lines joined."""
    return re.sub(r"(?m)^\s*#.*$", "", text).replace("\\\n", " ")
