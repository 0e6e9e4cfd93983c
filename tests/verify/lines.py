"""The lines of a generated step, as docs/internals/generated-steps.md fixes them."""

from shardplan.model import COUNT, INDEX, command_id

FOLLOW_UP_MARKER = 'echo "+++ shardplan after all shards"'


def validator(count, dollar):
    job = f"{dollar}{INDEX}/{dollar}{COUNT}"
    accepted = "|".join(f"{index}/{count}" for index in range(count))
    hide = f'eval "unset {INDEX} {COUNT}; readonly {INDEX}={dollar}{INDEX} {COUNT}={count}"'
    refuse = f'echo "shardplan planned {count} shards but this job is {job} - rerun shardplan balance" >&2; exit 78'
    return f'case "{job}" in {accepted}) {hide};; *) {refuse};; esac'


def timing_marker(text):
    return f'echo "+++ shardplan run {command_id(text, 1)} shard ${INDEX}"'


def with_split(text, shards):
    return f"shardplan_split {command_id(text, 1)} {','.join(map(str, shards))} || exit; {text}"


def named_job(shard, *tests, step="tests", marked=True):
    """The commands of one of two named jobs."""
    words = [f"shardplan job {shard + 1}/2 of {step}"]
    if tests:
        ranks = [f"{command_id(text, 1)}={10 * shard + at + 1}" for at, text in enumerate(tests)]
        words.append(f"order {' '.join(ranks)}")
    lines = [f'echo "+++ shardplan run {command_id(text, 1)}" && {text}' if marked else text for text in tests]
    return [f'echo "{", ".join(words)}"', *lines]
