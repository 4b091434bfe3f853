"""Validation of arguments."""

from collections.abc import Collection

from connectra.exceptions import InputError


def check_choice(parameter: str, value: str, choices: Collection[str]) -> None:
    """Raise `InputError` unless the `value` of `parameter` is one of `choices`."""
    if value not in choices:
        message = f"`{parameter}` must be one of {', '.join(choices)}, got {value!r}."
        raise InputError(message, parameter)
