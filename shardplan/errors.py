"""Errors that a user can act on. The command line turns each into one message and an exit code."""


class ShardplanError(Exception):
    """`place` is a file, often with its line. `hint` is a sentence that says what to do."""

    exit_code = 2

    def __init__(self, message: str, *, place: object = None, hint: str | None = None) -> None:
        self.message = message
        self.place = place
        self.hint = hint
        super().__init__(f"{place}: {message}" if place else message)

    def with_hint(self) -> str:
        return f"{self}. {self.hint}" if self.hint else str(self)


class InputError(ShardplanError):
    """Bad usage or a bad file."""


class ServiceError(ShardplanError):
    """Buildkite, or its agent, failed."""

    exit_code = 3
