"""Formatting of errors as one-line messages that name command-line flags."""

import itertools
import re
from collections.abc import Sequence

import typer

from connectra.exceptions import InputError


def format_error(error: Exception, arguments: Sequence[str]) -> str:
    """Return the message for `error`, raised by the command line `arguments`."""
    if isinstance(error, InputError):
        return _format_parameters_as_flags(error)
    if isinstance(error, typer.TyperException):
        return _format_usage_error(error, arguments)
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Lower --jobs, or use a machine with more memory."
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if error.filename else ""
        return (
            f"{prefix}{error.strerror or error}. Check the path, its permissions and the free "
            "disk space, then run the same command again."
        )
    return str(error)


def split_arguments(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with each ``--name=value`` split into the flag and the value."""
    return [part for word in arguments for part in word.split("=", word.startswith("--"))]


def _format_parameters_as_flags(error: InputError) -> str:
    message = str(error)
    for name in error.parameters:
        flag = "--" + name.replace("_", "-")
        message = message.replace(f"`{name}`", flag)
        message = re.sub(f"`{name}=([^`]*)`", rf"{flag} \1", message)
    return message


def _format_usage_error(error: typer.TyperException, arguments: Sequence[str]) -> str:
    message = error.format_message()
    if message[-1].isalnum():
        message += "."
    # Typer's message omits the rejected value.
    flags = getattr(getattr(error, "param", None), "opts", ())
    pairs = itertools.pairwise(split_arguments(arguments))
    if values := [value for flag, value in pairs if flag in flags]:
        message += f" Got '{values[-1]}'."
    return f"{message} Add --help for the options."
