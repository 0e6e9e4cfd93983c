"""Reads as much of a Makefile as it takes to list the recipes of some targets.

It knows plain and pattern rules, variables, includes and `.ONESHELL`. It does not evaluate conditionals or functions.
Whether a target is up to date is never asked, so every recipe that a goal needs is listed.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from shardplan.commands.scope import CannotSee, Scope
from shardplan.commands.tasks import UNKNOWN_WORD, Tasks, task_file
from shardplan.commands.texts import read_script
from shardplan.model import Folder

_FILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
_ASSIGNMENT = re.compile(r"(?:(?:export|override)\s+)*([\w.-]+)\s*(:{0,3}=|\?=|\+=|!=)\s*(.*)")
_RULE = re.compile(r"([^:=]+?)\s*:{1,2}\s*([^;]*)(?:;(.*))?")
_INCLUDE = re.compile(r"(-|s)?include\s+(.*)")
_CONDITIONAL = re.compile(r"ifn?(eq|def)\b")
_REFERENCE = re.compile(r"\$\$|\$\(shell |\$[({]([\w.-]+)[)}]|\$([@<^*])")
# These only work on text, but would read as a substitution that runs a program of that name.
_TEXT_FUNCTION = re.compile(r"\$\((or|and|findstring|filter|filter-out|subst|patsubst|wildcard|notdir) [^()]*\)")
_MOST_NESTED_REFERENCES = 16
_MOST_INCLUDES = 64
_MOST_TARGETS = 1000  # A pattern rule can need ever longer names.
_LONGEST_RECIPE = 100_000


def make_tasks(arguments: tuple[str, ...], scope: Scope) -> Tasks:
    where = scope.subshell()
    names: tuple[str, ...] = _FILE_NAMES
    goals = []
    given = {}
    rest = iter(map(scope.expand, arguments))
    for word in rest:
        if word in ("-C", "--directory"):
            where.folder = where.folder_named(next(rest, ""))
        elif word in ("-f", "--file"):
            names = (next(rest, ""),)
        elif word.startswith(("-C", "-f", "--directory=", "--file=", "--eval", "-E")):
            raise CannotSee(f"gives make the option {shlex.quote(word)}, which was not followed")
        elif "=" in word:
            name, _, value = word.partition("=")
            given[name] = value
        elif not word.startswith("-") and not word.isdecimal():
            goals.append(word)

    tasks = task_file(where, *names)
    if not tasks:
        raise CannotSee("runs make, and its Makefile is not in the checkout")
    makefile = _Makefile(tasks.folder, scope.environment)
    makefile.read(tasks.text)
    makefile.variables |= given
    tasks.commands = makefile.commands_of(goals or makefile.default_goals)
    tasks.text = "\n".join(makefile.texts)
    tasks.branches = not makefile.conditional_targets.isdisjoint(makefile.visited)
    tasks.on_reading = makefile.on_reading
    tasks.looks_for = makefile.visited
    return tasks


@dataclass
class _Makefile:
    folder: Folder
    environment: Mapping[str, str]
    texts: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=lambda: {"MAKE": "make"})
    prerequisites: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    recipes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    stems: dict[str, str] = field(default_factory=dict)  # What `%` stands for, in each target of a pattern rule.
    conditional_targets: set[str] = field(default_factory=set)
    on_reading: list[str] = field(default_factory=list)
    visited: list[str] = field(default_factory=list)

    @property
    def default_goals(self) -> list[str]:
        if goal := self.variables.get(".DEFAULT_GOAL"):
            return [goal]
        return [name for name in self.prerequisites if not name.startswith(".")][:1]

    def read(self, text: str) -> None:
        """Both sides of a conditional are read, so a recipe holds all that it may run."""
        self.texts.append(text)
        targets: list[str] = []
        open_conditionals = 0
        for line in text.replace("\\\n", " ").split("\n"):
            if line.startswith("\t"):
                for target in targets:
                    self.recipes[target].append(line.strip())
                if open_conditionals:
                    self.conditional_targets.update(targets)
                continue

            line = line.partition("#")[0].strip()
            if _CONDITIONAL.match(line):
                open_conditionals += 1
            elif line == "endif":
                open_conditionals -= 1
            elif assignment := _ASSIGNMENT.fullmatch(line):
                self._assign(*assignment.groups())
            elif include := _INCLUDE.fullmatch(line):
                self._include(include[2], is_optional=bool(include[1]))
            elif rule := _RULE.fullmatch(line):
                targets = self._add_rule(rule)
                if open_conditionals:
                    self.conditional_targets.update(targets)

    def expanded(self, text: str, target: str = "", depth: int = 0) -> str:
        """The text as the shell gets it, in the recipe of `target`."""

        def value_of(found: re.Match[str]) -> str:
            if found[0] == "$$":
                return "$"
            if found[0] == "$(shell ":
                return "$("
            if found[2] == "*":
                return self.stems.get(target, UNKNOWN_WORD)
            if found[2]:
                return target if found[2] == "@" else UNKNOWN_WORD
            if found[1] not in self.variables or depth >= _MOST_NESTED_REFERENCES:
                return UNKNOWN_WORD
            return self.expanded(self.variables[found[1]], target, depth + 1)

        result = _REFERENCE.sub(value_of, text)
        result = _TEXT_FUNCTION.sub(UNKNOWN_WORD, result)
        if len(result) > _LONGEST_RECIPE:
            raise CannotSee("runs a Makefile whose variables expand too far")
        return result

    def commands_of(self, goals: list[str]) -> list[str]:
        """The lines of each recipe that the goals need, prerequisites first."""
        commands: list[str] = []
        seen: set[str] = set()
        # Each target is visited twice: to queue its prerequisites, and then for its own recipe.
        pending = [(goal, False) for goal in reversed(goals)]
        while pending:
            target, is_ready = pending.pop()
            if is_ready:
                lines = [self.expanded(line, target).lstrip("@+- \t") for line in self.recipes[target]]
                if ".ONESHELL" in self.prerequisites:
                    commands.append("\n".join(lines))
                else:
                    commands += lines
            elif target not in seen:
                seen.add(target)
                self.visited.append(target)
                if not self.recipes[target]:
                    self._apply_pattern_rule(target)
                if target not in self.prerequisites and not self.folder.locate(target).exists():
                    raise CannotSee(f"needs the make target `{target}`, which has no plain rule")
                pending.append((target, True))
                pending += [(needed, False) for needed in reversed(self.prerequisites[target])]
        return commands

    def _apply_pattern_rule(self, target: str) -> None:
        """A file of the checkout, such as a source file, is made by a pattern only if that is forced."""
        is_a_file = self.folder.locate(target).is_file()
        for pattern in [name for name in self.prerequisites if "%" in name and self.recipes[name]]:
            start, _, end = pattern.partition("%")
            found = re.fullmatch(f"{re.escape(start)}(.+){re.escape(end)}", target)
            needed = self.prerequisites[pattern]
            if not found or (is_a_file and any("%" in name for name in needed)):
                continue
            if self.recipes[target] or len(self.visited) > _MOST_TARGETS:
                raise CannotSee(f"needs the make target `{target}`, which several pattern rules could make")

            self.stems[target] = found[1]
            self.recipes[target] = self.recipes[pattern]
            self.prerequisites[target] += [name.replace("%", found[1]) for name in needed]
            if pattern in self.conditional_targets:
                self.conditional_targets.add(target)

    def _assign(self, name: str, operator: str, value: str) -> None:
        """A variable that is given two values may have either, since both sides of a conditional are read."""
        if operator == "!=":
            self.on_reading.append(self.expanded(value))
        elif operator.startswith(":") and "$(shell " in value:
            self.on_reading.append(f": {self.expanded(value)}")

        if operator == "+=":
            value = f"{self.variables.get(name, '')} {value}"
        elif operator == "?=" and name in self.environment:
            value = self.environment[name]
        elif operator == "!=" or self.variables.get(name, value) != value:
            value = UNKNOWN_WORD
        self.variables[name] = value

    def _include(self, names: str, *, is_optional: bool) -> None:
        for name in self.expanded(names).split():
            text = read_script(self.folder.locate(name))
            if text is not None and len(self.texts) < _MOST_INCLUDES:
                self.read(text)
            elif text is not None or not is_optional:
                raise CannotSee(f"runs a Makefile that includes {name}, which could not be read")

    def _add_rule(self, rule: re.Match[str]) -> list[str]:
        targets = self.expanded(rule[1]).split()
        if target_variable := _ASSIGNMENT.fullmatch(rule[2]):
            self._assign(*target_variable.groups())
            return []
        needed = [word for word in self.expanded(rule[2]).split() if word != "|"]
        for target in targets:
            self.prerequisites[target] += needed
            if rule[3]:
                self.recipes[target].append(rule[3])
        return targets
