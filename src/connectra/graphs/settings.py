"""The names of the graph measures, and validation of the options that select them."""

from collections.abc import Iterable
from typing import Any

from connectra.exceptions import InputError

GLOBAL_MEASURES = (
    *("global_efficiency", "local_efficiency", "clustering"),
    *("modularity", "segregation", "participation"),
)
REGIONAL_MEASURES = ("local_efficiency", "clustering", "degree", "betweenness", "participation")
MEASURES = tuple(dict.fromkeys((*GLOBAL_MEASURES[:-1], *REGIONAL_MEASURES)))
DEFAULT_DENSITIES = (0.1, 0.15, 0.2, 0.25, 0.3)


def resolve_graph_options(graph_measures: Any, densities: Any) -> dict[str, Any]:
    """Return both options, given as lists or text, as comma-separated text in canonical order."""
    if graph_measures is None:
        if densities is not None:
            raise InputError(
                "`densities` applies to graph measures only. Set `graph_measures` too.",
                *("densities", "graph_measures"),
            )
        return {"graph_measures": None, "densities": None}
    names = _parse_measures(graph_measures)
    values = _parse_densities(DEFAULT_DENSITIES if densities is None else densities)
    return {"graph_measures": ",".join(names), "densities": ",".join(map(str, values))}


def _split_items(value: Any) -> list[str]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    text = ",".join(map(str, value)) if is_list else str(value)
    return [item.strip() for item in text.split(",") if item.strip()]


def _parse_measures(value: Any) -> list[str]:
    names = [item.lower().replace("-", "_").replace(" ", "_") for item in _split_items(value)]
    unknown = [name for name in names if name not in ("all", *MEASURES)]
    if unknown or not names:
        cause = f"has the unknown name '{unknown[0]}'" if unknown else "is empty"
        raise InputError(
            f"`graph_measures` {cause}. Specify all, or any of {', '.join(MEASURES)}.",
            "graph_measures",
        )
    return [name for name in MEASURES if name in names or "all" in names]


def _parse_densities(value: Any) -> list[float]:
    try:
        densities = sorted({round(float(item), 12) for item in _split_items(value)})
    except ValueError:
        densities = []
    if not densities or not all(0 < density < 1 for density in densities):
        raise InputError(
            "`densities` must be fractions of the edges, above 0 and below 1 and separated by "
            f"commas, such as 0.1,0.2; got {value!r}.",
            "densities",
        )
    return densities
