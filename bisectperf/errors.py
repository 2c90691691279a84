"""Failures, sorted by whose fault they are."""

from __future__ import annotations

from pathlib import Path

from bisectperf.model import Stage


class BisectperfError(Exception):
    """Something the user can act on. `hint` says how."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class UsageError(BisectperfError):
    """The user's fault: a bad flag, config or revision."""

    exit_code = 2


class SetupChanged(UsageError):
    """New samples would not be comparable with those in the journal."""


class MissingPrograms(UsageError):
    def __init__(self, names: list[str], hint: str = "") -> None:
        super().__init__(names, hint)  # type: ignore[arg-type]  # so that it can be pickled
        self.names = names

    def __str__(self) -> str:
        return f"not installed: {', '.join(self.names)}"


class HostError(BisectperfError):
    """The host's fault, such as a full disk or a killed compiler. It never causes a skip or a verdict."""


class TransientError(HostError):
    """A fault of the host that may be gone on another try."""


class CommitError(BisectperfError):
    """The commit's fault, as far as can be told: it does not build, boot or finish the benchmark."""

    def __init__(self, stage: Stage, cause: str, log: Path | None = None) -> None:
        super().__init__(cause)
        self.stage: Stage = stage
        self.log = log

    def __reduce__(self) -> tuple[type[CommitError], tuple[Stage, str, Path | None]]:
        return CommitError, (self.stage, str(self), self.log)


class Interrupted(BaseException):
    """A signal asked us to stop. It is not an `Exception`, so that nothing retries or swallows it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number
