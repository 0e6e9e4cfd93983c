"""Works out what a command does by reading it, and the scripts, Makefiles and task files that it runs.

Nothing is run or imported. Whatever cannot be read, or is not known, is a doubt: a name is never evidence.
"""

from shardplan.commands.effects.step_shell import StepShell, effects_of_hook

__all__ = ["StepShell", "effects_of_hook"]
