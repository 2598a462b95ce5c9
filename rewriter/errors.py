"""Every way in which a run, or one rule, can end short of success."""

from .record import Report


class RewriterError(Exception):
    """A run that wrote nothing. `report` holds what was found until then."""

    exit_code = 2

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report or Report()


class CheckError(RewriterError):
    """The rewritten model differs from the original."""

    exit_code = 1


class InputError(RewriterError):
    """Bad usage, or input that is no usable model."""

    exit_code = 2


class UnsupportedError(RewriterError):
    """Nodes remain that no rule takes."""

    exit_code = 3


class UncheckedWarning(UserWarning):
    """The model was rewritten and is valid, but part of it could not be checked."""


class Unsupported(Exception):
    """Raised by a rule to decline a node. The message tells the user why."""


class NeedsOpset(Unsupported):
    """The rule would work at a newer opset."""

    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"{what} needs opset {opset}")
        self.what, self.opset = what, opset


def first_line(error: BaseException) -> str:
    """A library's error message, cut to what fits into one of ours."""
    return " ".join(str(error).split())[:500] or type(error).__name__
