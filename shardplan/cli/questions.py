"""How `init` shows a step's doubts, asks about them, and words each answer for the settings."""

import sys
from collections.abc import Sequence
from typing import TextIO

import click

from shardplan.commands import MEANINGS
from shardplan.config import as_pattern
from shardplan.model import Answer, Obstacle, Step
from shardplan.pipeline import SettingsEntry
from shardplan.plan import StepPlan
from shardplan.quantities import plural
from shardplan.text import capitalized, shortened, visible

_QUESTIONS = {
    "inside": "May the rest of this script run on every shard?",
    "setup": "May this run on every shard?",
    "after": "Should this run once, when all shards have passed?",
    "tests": "May this run on one shard alone?",
    "harmless_hooks": "May each shard run this for its own part of the tests?",
}
_MOST_LINES_SHOWN = 8
_MOST_LINES_KEPT = 3
_WIDEST_CODE = 80


class Interview:
    def __init__(self, *, takes_proposals: bool, out: TextIO) -> None:
        self.entries: list[SettingsEntry] = []
        self.has_run_out_of_input = False
        self._takes_proposals = takes_proposals
        self._out = out
        self._seen: set[tuple[str, int, str]] = set()

    def say(self, *lines: str) -> None:
        click.echo("\n".join(map(visible, lines)), file=self._out)

    def list_steps(self, steps: Sequence[Step]) -> None:
        self.say(f"pytest runs in {plural(len(steps), 'step')}:")
        self.say(*(f"  {step.key} ({step.path}:{step.line})" for step in steps))

    def ask_about(self, plans: Sequence[StepPlan]) -> bool:
        """Asks only about the doubts that are new. Returns whether any got an answer."""
        known = len(self.entries)
        for plan in plans:
            step = plan.step
            doubts = [doubt for doubt in plan.doubts if _identity(step, doubt) not in self._seen]
            self._seen.update(_identity(step, doubt) for doubt in doubts)
            if doubts:
                self.say("", f"{step.key} ({step.path}:{step.line}) has {plural(len(doubts), 'doubt')}:")
            for number, doubt in enumerate(doubts, start=1):
                self._show(number, doubt)
            for number, doubt in enumerate(doubts, start=1):
                if answer := self._answer_to(number, doubt):
                    self._keep(step, doubt, answer)
        return len(self.entries) > known and not self.has_run_out_of_input

    def _show(self, number: int, doubt: Obstacle) -> None:
        self.say(f"  {number}. " + ". ".join(filter(None, (doubt.why, doubt.detail))))
        for line in _evidence_of(doubt, _MOST_LINES_SHOWN):
            self.say(f"       {line}")
        if doubt.proposal:
            self.say(f"     {_QUESTIONS[doubt.proposal.setting]} Proposed: yes, `{doubt.proposal.setting}`.")
        elif doubt.answers:
            self.say(f"     {_QUESTIONS[_asked_about(doubt).setting]} The evidence does not say so: no proposal.")

    def _answer_to(self, number: int, doubt: Obstacle) -> Answer | None:
        """Yes gives the answer that was asked about, and the name of another setting gives that."""
        if self._takes_proposals or not doubt.answers:
            return doubt.proposal
        asked = _asked_about(doubt)
        choices: dict[str, Answer | None] = {"": doubt.proposal, "y": asked, "yes": asked, "n": None, "no": None}
        choices |= {answer.setting: answer for answer in doubt.answers}
        others = "".join(f"; `{name}` for {MEANINGS[name]}" for name, _ in doubt.answers if name != asked.setting)
        prompt = f"  {number}. {_QUESTIONS[asked.setting]} [{'Y/n' if doubt.proposal else 'y/N'}{others}] "
        while not self.has_run_out_of_input:
            click.echo(prompt, file=self._out, nl=False)
            reply = sys.stdin.readline() if sys.stdin else ""
            self.has_run_out_of_input = not reply
            if not reply or not sys.stdin.isatty():
                self.say(reply.strip())
            if reply and reply.strip().lower() in choices:
                return choices[reply.strip().lower()]
        return None

    def _keep(self, step: Step, doubt: Obstacle, answer: Answer) -> None:
        keys = ("steps", step.key, answer.setting)
        value = [as_pattern(answer.entry)]
        who = "Yes, as proposed." if answer == doubt.proposal else "Yes."
        evidence = _evidence_of(doubt, _MOST_LINES_KEPT) or [capitalized(shortened(doubt.why, _WIDEST_CODE)) + "."]
        if answer.setting == "harmless_hooks" and doubt.detail:
            evidence.append(f"{doubt.detail}.")
        if all((entry.keys, entry.value) != (keys, value) for entry in self.entries):
            self.entries.append(SettingsEntry(keys, value, [f"{_QUESTIONS[answer.setting]} {who}", *evidence]))


def _identity(step: Step, doubt: Obstacle) -> tuple[str, int, str]:
    return str(step.path), step.line, doubt.answers[0].entry if doubt.answers else doubt.why


def _asked_about(doubt: Obstacle) -> Answer:
    return doubt.proposal or doubt.answers[-1]


def _evidence_of(doubt: Obstacle, most: int) -> list[str]:
    lines = [f"{code.place}: {shortened(code.text, _WIDEST_CODE)}" for code in doubt.evidence]
    if len(lines) > most + 1:
        lines[most:] = [f"and {len(lines) - most} more"]
    return lines
