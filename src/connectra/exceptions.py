"""Errors that a user can act on. The command prints their message and exits with status 2."""

CORRUPT_MODEL_MESSAGE = "The model's model.json is corrupt. Restore it, or run the analysis again."


class ConnectraError(Exception):
    """Base class of the errors that connectra raises deliberately."""


class InputError(ConnectraError, ValueError):
    """A file, table or argument is invalid.

    Parameters
    ----------
    message : str
        States the invalid value and the correction. A parameter is written in backticks, alone or
        with a value after an equals sign.
    *parameters : str
        The names of the parameters that `message` mentions. The command prints them as flags.

    Attributes
    ----------
    parameters : tuple of str
        The names of the parameters involved; empty if the error is in a file's contents alone.
    """

    def __init__(self, message: str, *parameters: str) -> None:
        super().__init__(message)
        self.parameters = parameters


class ConvergenceError(ConnectraError, RuntimeError):
    """An iterative solver did not converge, so there is no result to report."""
