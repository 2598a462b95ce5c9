"""The public exceptions: the ways in which a run, or one rule, can end short of success."""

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


class InternalError(InputError):
    """An exception in our own code, which is its `__cause__`."""


class UnsupportedError(RewriterError):
    """Nodes remain that no rule takes."""

    exit_code = 3


class UncheckedWarning(UserWarning):
    """The model was rewritten and is valid, but part of it could not be checked."""


class Unsupported(Exception):
    """Raised by a rule to decline a node. The message tells the user why, and `way_out` what they can do about it."""

    way_out: str | None = None  # None gets the usual advice

    def __init__(self, *why: object, way_out: str | None = None) -> None:
        super().__init__(*why)
        if way_out is not None:
            self.way_out = way_out


def first_line(error: BaseException) -> str:
    """A library's error message, cut to what fits into one of ours."""
    return " ".join(str(error).split())[:500] or type(error).__name__
