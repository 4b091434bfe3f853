"""The comparison that an effect measures, as data and in words."""

import re
from typing import Literal

from msgspec import Struct

# Levels that mean nothing without the name of their variable.
_GENERIC_LEVEL = re.compile(r"[\W\d]*|.|true|false|yes|no", re.IGNORECASE)


def format_variable(name: str) -> str:
    """Remove formula syntax from one factor: 'C(sex)' is 'sex', 'within(x)' 'within-person x'."""
    name = re.sub(r"^[CI]\(([\w.]+|`[^`]*`)(,.*)?\)$", r"\1", name)
    return re.sub(r"^(within|between)\((.*)\)$", r"\1-person \2", name).replace("`", "")


def format_value(value: str | float) -> str:
    """Return a level as it is, and a number with at least three significant digits."""
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:z.3g}"


class Condition(Struct, frozen=True):
    """A level or a value at which a contrast holds another `variable`.

    `value` is None for a curve, over whose values in the sample the contrast is averaged.
    """

    variable: str
    value: str | float | None
    is_mean: bool = False  # whether `value` is the mean over the scans

    def format_text(self) -> str:
        """Return a phrase such as "in arm = drug" or "at mean age = 41.2"."""
        name = format_variable(self.variable)
        if self.value is None:
            return f"averaged over {name}"
        if self.value == 0 and name.startswith("within-person "):
            return f"at each person's mean {name.removeprefix('within-person ')}"
        if self.is_mean:
            return f"at mean {name} = {format_value(self.value)}"
        return (
            f"{'in' if isinstance(self.value, str) else 'at'} {name} = {format_value(self.value)}"
        )


class ContrastSpec(Struct, frozen=True):
    """The two values of `variable` that `delta_r` and `delta_z` compare: `high` minus `low`.

    `kind` is "levels" for two levels of a factor, "slope" for one numeric column, and "curve" for
    the columns of a spline or polynomial, which share one contrast. An interaction is a difference
    of differences: each contrast in `by` is applied to the result of those before it.
    """

    kind: Literal["levels", "slope", "curve"]
    variable: str
    low: str | float
    high: str | float
    are_percentiles: bool = False  # whether `low` and `high` are the 10th and 90th percentiles
    by: tuple["ContrastSpec", ...] = ()
    conditions: tuple[Condition, ...] = ()
    is_within: bool = False  # whether `variable` varies within persons

    @property
    def has_levels(self) -> bool:
        """Whether the ends are named levels, as they are for the slope of an indicator too."""
        return isinstance(self.high, str) and bool(self.high)

    def format_text(self) -> str:
        """Return the contrast as a phrase, such as "patient minus control"."""
        if self.by:
            return self._format_interaction(with_values=True)
        text = self._format_difference(is_named=False)
        suffix = ", its 90th and 10th percentiles" if self.are_percentiles else ""
        return self._append_conditions(text + suffix)

    def format_label(self) -> str:
        """Return `format_text` without the ends of slopes; it is empty for a slope on its own."""
        if self.by:
            return self._format_interaction(with_values=False)
        return self.format_text() if self.has_levels else self.format_conditions()

    def format_conditions(self) -> str:
        """Return `conditions` as a phrase, which is empty if there are none."""
        return " and ".join(condition.format_text() for condition in self.conditions)

    def format_change(self) -> str:
        """Return the first difference of an interaction, such as "change from pre to post"."""
        low, high = self.format_ends()
        return f"{'change' if self.is_within else 'difference'} from {low} to {high}"

    def format_ends(self) -> tuple[str, str]:
        """Return `low` and `high`, each with the variable's name unless it is clear without."""
        low, high = map(format_value, (self.low, self.high))
        if self.has_levels and not any(map(_GENERIC_LEVEL.fullmatch, (low, high))):
            return low, high
        name = format_variable(self.variable) + ("" if self.has_levels else " =")
        return f"{name} {low}", f"{name} {high}"

    def _format_difference(self, is_named: bool) -> str:
        low, high = map(format_value, (self.low, self.high))
        if not self.has_levels:
            return f"{format_variable(self.variable)} at {high} minus at {low}"
        return " minus ".join(reversed(self.format_ends() if is_named else (low, high)))

    def _format_interaction(self, with_values: bool) -> str:
        first, (second, *others) = self.format_change(), self.by
        if not self.has_levels and not with_values:
            first = f"slope of {format_variable(self.variable)}"
        texts = [
            part._format_difference(is_named=True)
            if with_values or part.has_levels
            else f"higher minus lower {format_variable(part.variable)}"
            for part in (second, *others)
        ]
        return self._append_conditions(f"{first}: {', then '.join(texts)}")

    def _append_conditions(self, text: str) -> str:
        return ", ".join(filter(None, [text, self.format_conditions()]))
