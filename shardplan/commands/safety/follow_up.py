"""What a sharded step leaves to one follow-up job, which runs when all its shards have passed."""

from collections.abc import Collection, Iterator

from shardplan.commands.safety.coverage import commands_to_combine
from shardplan.commands.safety.plugins import containers_of, plugins_for_after, short_name
from shardplan.commands.safety.sessions import why_whole
from shardplan.model import Command, FollowUpWork, Obstacle, Step


def follow_up_work(step: Step, cut: Collection[Command]) -> FollowUpWork | None:
    """`cut` are the commands that run on several shards. None means that the step needs no follow-up."""
    commands = [command.text for command in step.commands if command.role == "after"]
    plugins = [plugin.name for plugin in plugins_for_after(step)]
    if step.follow_up:
        commands += step.follow_up.commands
        plugins += step.follow_up.plugins
    combined = commands_to_combine(step, cut, [*commands, *plugins])
    if not (commands or plugins or combined):
        return None
    return FollowUpWork(tuple(commands), tuple(plugins), tuple(command.id for command in combined))


def follow_up_obstacles(step: Step, cut: Collection[Command]) -> Iterator[Obstacle]:
    work = follow_up_work(step, cut)
    if work is None:
        return
    combined = [test for test in step.tests if test.id in work.combined]
    need = "its coverage must be combined" if combined else "`after` runs"
    if step.limits.no_follow_up:
        by_hand = "Move the threshold or the commands to a step of your own that depends on this one"
        yield Obstacle(
            step.limits.no_follow_up.line, f"{need} in a follow-up job, but {step.limits.no_follow_up.why}. {by_hand}"
        )
    if any(command.role == "after" for command in step.commands) and (off := errexit_turned_off(step)):
        why = "lets the step go on after a failed test, while `after` waits for all of them to pass"
        yield Obstacle(off.line, f"`{off.text}` {why}; put `set -e` before the last test")
    for test in combined:
        if not test.can_be_cut or test.changes_shell:
            yield Obstacle(
                test.line, f"the coverage of `{test.text}` must be combined with the other shards'. {_how(step)}"
            )
        elif whole := why_whole(step, test):
            yield Obstacle(test.line, f"{need} in a follow-up job, but {whole}")
    if combined:
        for container in containers_of(step):
            if str(container.options.get("mount-buildkite-agent")).lower() != "true":
                why = f"the follow-up job downloads each shard's coverage, so give the {short_name(container)} plugin"
                yield Obstacle(step.line_of("plugins"), f"{why} `mount-buildkite-agent: true`")


def errexit_turned_off(step: Step) -> Command | None:
    """The `set +e` that still holds at the last test."""
    found = None
    for command in step.commands:
        if command in step.tests[-1:]:
            break
        if command.role == "setup" and command.effects.sets_errexit is not None:
            found = None if command.effects.sets_errexit else command
    return found


def _how(step: Step) -> str:
    return (
        "That is done for pytest alone: list a script that runs it under `inside`. Or upload each shard's data as an "
        f"artifact, and list `buildkite-agent artifact download`, and then the report, under steps.{step.key}.after"
    )
