"""Functions whose keyword parameters are the fields of option structs."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

from msgspec import Struct

from connectra.exceptions import InputError

ReturnT = TypeVar("ReturnT")


@dataclass(frozen=True)
class OptionSpec:
    """The annotation of a field: its `help`, the `panel` that shows it, and its limits."""

    metavar: str
    help: str
    panel: str | None = None
    minimum: int | None = None
    maximum: int | None = None

    def __repr__(self) -> str:
        return "..."  # keeps the signature that `help` prints readable

    def check_value(self, name: str, value: Any) -> None:
        """Raise `InputError` if `value` of the option `name` is outside the limits."""
        low, high = self.minimum, self.maximum
        if low is None:
            return
        if not isinstance(value, Integral):
            raise InputError(f"`{name}` must be an integer, got {value!r}.", name)
        if not low <= int(value) <= (high or int(value)):
            limits = f"from {low} to {high:,}" if high else f"at least {low}"
            raise InputError(f"`{name}` must be {limits}, got {value:,}.", name)


def get_option_spec(parameter: inspect.Parameter) -> OptionSpec | None:
    """Return the `OptionSpec` in the annotation of `parameter`, if it has one."""
    metadata = getattr(parameter.annotation, "__metadata__", ())
    return next((item for item in metadata if isinstance(item, OptionSpec)), None)


def check_limits(declaration: Callable[..., Any], values: Mapping[str, Any]) -> None:
    """Check `values` against the options of `declaration`, which is a struct or a function."""
    parameters = inspect.signature(declaration).parameters
    for name, value in values.items():
        if (spec := get_option_spec(parameters[name])) and value is not parameters[name].default:
            spec.check_value(name, value)


def expand_structs(
    function: Callable[..., ReturnT], positional: Collection[str] = ()
) -> Callable[..., ReturnT]:
    """Replace each struct parameter of `function` by one keyword parameter per field.

    The fields in `positional` can also be passed by position, in that order. A parameter of
    `function` itself hides the field of the same name.
    """
    signature = inspect.signature(function)
    structs = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Struct)
    }
    fields = {
        name: [
            p
            for p in inspect.signature(struct).parameters.values()
            if p.name not in signature.parameters
        ]
        for name, struct in structs.items()
    }
    parameters = {
        p.name: p for n, own in signature.parameters.items() for p in fields.get(n, [own])
    }
    leading = [name for name, p in parameters.items() if p.kind != p.KEYWORD_ONLY]
    moved = [parameters.pop(name) for name in (*leading, *positional)]
    signature = signature.replace(
        parameters=[*(p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in moved), *parameters.values()]
    )

    @functools.wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> ReturnT:
        try:
            values = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{function.__name__}(): {error}") from None
        check_limits(call_function, values)
        for name, struct in structs.items():
            values[name] = struct(
                **{p.name: values.pop(p.name) for p in fields[name] if p.name in values}
            )
        return function(**values)

    call_function.__signature__ = signature  # type: ignore[attr-defined]
    return call_function


def expose_options(*positional: str) -> Callable[[Callable[..., ReturnT]], Callable[..., ReturnT]]:
    """Apply `expand_structs` to a public function, and list the options in its docstring."""

    def decorate(function: Callable[..., ReturnT]) -> Callable[..., ReturnT]:
        expanded = expand_structs(function, positional)
        entries = "".join(
            f"{name}\n    {spec.help}\n"
            for name, parameter in inspect.signature(expanded).parameters.items()
            if (spec := get_option_spec(parameter))
        )
        docstring = inspect.getdoc(function) or ""
        expanded.__doc__ = docstring.replace("\nReturns\n", f"{entries}\nReturns\n")
        return expanded

    return decorate
