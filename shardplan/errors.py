"""Errors that a user can act on. The command line turns each into one message and an exit code."""


class ShardplanError(Exception):
    exit_code = 2

    def __init__(self, message: str, *, place: object = None, hint: str | None = None) -> None:
        self.message, self.place, self.hint = message, place, hint
        super().__init__(f"{place}: {message}" if place else message)

    def with_hint(self) -> str:
        return f"{self}. {self.hint}" if self.hint else str(self)


class InputError(ShardplanError):
    """Bad usage or a bad file."""


class ServiceError(ShardplanError):
    """Buildkite, or its agent, failed."""

    exit_code = 3
