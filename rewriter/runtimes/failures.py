"""The ways in which running a model, or a piece of one, can fail."""


class CannotLoad(Exception):
    """The runtime has no way to run these nodes, whatever the inputs."""


class Rejected(Exception):
    """These inputs do not suit the model."""


class OutOfMemory(Rejected):
    """These inputs take more memory than there is, which says nothing about whether the model is right."""


class CannotFeed(CannotLoad):
    """An input or output is of a type that the runtime does not exchange with NumPy."""


class NotInstalled(CannotLoad):
    """The interpreter cannot import the runtime."""


class TooSlow(CannotLoad):
    """A run passed its time limit."""


class Stalled(TooSlow):
    """An adapter saw a hang early, and let SIGVTALRM end its process."""


class Crashed(CannotLoad):
    """The runtime's process ended without an answer."""

    WORDS = "it crashed with exit code"


class NoDevice(CannotLoad):
    """The runtime is installed, but the hardware or the driver that it needs is not there."""
