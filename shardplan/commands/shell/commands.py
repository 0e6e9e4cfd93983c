"""Groups tokens into calls, and notes how each call is run."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from shardplan.commands.shell.syntax import CLOSER_OF, NAME, PIPES, Call, Redirection, Token
from shardplan.commands.shell.tokenizer import read, tokens

_ASSIGNMENT = re.compile(rf"{NAME}(?:\[.*\])?\+?=", re.DOTALL)


def calls(text: str) -> list[Call]:
    """In the order written, less those inside substitutions. A redirection with no command is no call."""
    reading = read(text)
    collector = _Collector(text)
    for token in reading.tokens:
        if token.kind == "word":
            collector.words.append(token)
        elif token.kind == "redirect" and token.start in reading.redirections:
            collector.level.redirections.append(reading.redirections[token.start])
        elif token.kind in ("operator", "keyword", "function"):
            collector.take(token)
    collector.end_command()
    collector.end_pipeline()
    return collector.calls


def function_names(text: str) -> list[str]:
    """The functions that the text defines, in order."""
    return [token.text for token in tokens(text) if token.kind == "function"]


@dataclass(slots=True)
class _Level:
    """The top level, or the inside of one construct. Each `_start` counts the calls that come before that part."""

    function: str
    list_start: int  # a list is pipelines joined by `&&` and `||`
    pipeline_start: int
    command_start: int
    has_pipe: bool = False
    redirections: list[Redirection] = field(default_factory=list)


class _Collector:
    """A `|`, `&` or redirection may follow a whole construct, so calls are marked after they are collected."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.calls: list[Call] = []
        self.words: list[Token] = []
        self.level = _Level("", 0, 0, 0)
        self.outer_levels: list[_Level] = []
        self.after_pipe = False
        self.awaits_command = False  # after `|`, `&&` or `||`, a newline ends nothing
        self.defining = ""  # the function whose body comes next

    def take(self, token: Token) -> None:
        if token.text == "\n" and self.awaits_command and not self.words:
            return
        self.end_command()
        self.awaits_command = False
        if token.kind == "function":
            self.defining = token.text
        elif len(token.inside) < len(self.outer_levels):
            self.end_pipeline()
            self.level = self.outer_levels.pop()
        elif token.text in CLOSER_OF:
            self._enter_construct()
        elif token.text in PIPES:
            self.level.has_pipe = True
            self.after_pipe = True
            self.awaits_command = True
        elif token.text in ("&&", "||"):
            self.end_pipeline()
            self.awaits_command = True
        elif token.text not in ("!", "time"):
            self._end_list(in_background=token.text == "&")

    def end_command(self) -> None:
        level = self.level
        if self.words:
            self.calls.append(self._call())
            self.words = []
            self.after_pipe = False
            self.defining = ""
        elif level.redirections:
            for index in range(level.command_start, len(self.calls)):
                call = self.calls[index]
                self.calls[index] = replace(call, redirections=(*call.redirections, *level.redirections))
        level.redirections = []
        level.command_start = len(self.calls)

    def end_pipeline(self) -> None:
        if self.level.has_pipe:
            self._mark_from(self.level.pipeline_start, in_pipeline=True)
        self.level.has_pipe = False
        self.level.pipeline_start = len(self.calls)

    def _end_list(self, *, in_background: bool) -> None:
        self.end_pipeline()
        if in_background:
            self._mark_from(self.level.list_start, in_background=True)
        self.level.list_start = len(self.calls)

    def _enter_construct(self) -> None:
        start = len(self.calls)
        self.outer_levels.append(self.level)
        self.level = _Level(self.defining or self.level.function, start, start, start)
        self.defining = ""

    def _mark_from(self, start: int, **marks: Any) -> None:
        self.calls[start:] = [replace(call, **marks) for call in self.calls[start:]]

    def _call(self) -> Call:
        words = _without_time(self.words)
        assignment_count = 0
        for word in words:
            # The match is on the text as written, since a quoted "A=1" names a program.
            if not _ASSIGNMENT.match(self.text, word.start, word.end):
                break
            assignment_count += 1
        texts = tuple([word.text for word in words])
        return Call(
            assignments=texts[:assignment_count],
            words=texts[assignment_count:],
            in_subshell=")" in words[0].inside,
            piped_into=self.after_pipe,
            redirections=tuple(self.level.redirections),
            function=self.defining or self.level.function,
        )


def _without_time(words: list[Token]) -> list[Token]:
    """Drops bash's `time` and `time -p`. With any other option, it is the program of that name."""
    if words[0].text != "time":
        return words
    timed = words[1:]
    if timed and timed[0].text == "-p":
        timed = timed[1:]
    if not timed or timed[0].text.startswith("-"):
        return words
    return timed
