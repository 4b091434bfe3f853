"""Recognition of headings that name a pair of regions, such as ``Insula_L-Insula_R``."""

import functools
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from connectra.exceptions import InputError

# Region names such as Vis_1, Vis_2, Mot_1, Mot_2 cover at most 2/3 of the pairs of their parts.
_MIN_PAIR_FRACTION = 0.8
# An edge may have three columns, such as r, z and p.
_MIN_SHARED_FRACTION = 0.3
_KIND_WORDS = {
    "fisher-z": re.compile(
        r"(fisher|f|r2|rto)?z(val(ue)?s?|fc|mat|corr|trans\w*)?|fisher|a(rc)?tanh"
    ),
    "correlation": re.compile(r"r|rho|corr?|correlations?|pearson"),
}

Pairs = dict[int, tuple[str, str]]  # by column index


class NamedEdges(NamedTuple):
    """The regions of a header, and each matrix entry's column, (K, K); -1 where there is none.

    `affix` is the text around each pair. If the header has several sets of edges, of which none
    is preferable, `alternatives` has one heading of each.
    """

    regions: tuple[str, ...]
    columns: np.ndarray
    affix: str
    alternatives: tuple[str, ...]


def parse_kind_label(label: str) -> str | None:
    """Return "fisher-z" or "correlation" if a word of `label` denotes that kind of value."""
    words = re.findall(r"r2z|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).casefold())
    return next((k for k, word in _KIND_WORDS.items() if any(map(word.fullmatch, words))), None)


def select_measure(labels: Sequence[str]) -> str | None:
    """Return the only one of `labels`, or the only one of correlations, or else of Fisher z."""
    full = [label for label in labels if "partial" not in label.casefold()]
    by_kind = ([x for x in full if parse_kind_label(x) == kind] for kind in reversed(_KIND_WORDS))
    candidates = next(filter(None, by_kind), labels)
    return candidates[0] if len(candidates) == 1 else None


def parse_edge_names(headings: Sequence[str], source: object) -> NamedEdges | None:
    """Return the matrix that `headings` describe, or None unless most of them name pairs."""
    edges = _parse_headings(tuple(headings))
    if edges and edges.alternatives:
        raise InputError(
            f"{source} has several columns for each pair of regions, such as "
            f"{' and '.join(edges.alternatives)}. Keep one set of correlations or Fisher z values."
        )
    if edges and (missing := np.argwhere(np.triu(edges.columns < 0, 1))).size:
        first, second = (edges.regions[k] for k in missing[0])
        raise InputError(
            f"{source} lacks {len(missing):,} of the pairs of its {len(edges.regions)} regions, "
            f"such as {first} and {second}. Export every edge."
        )
    return edges


@functools.lru_cache(maxsize=4)
def _parse_headings(headings: tuple[str, ...]) -> NamedEdges | None:
    """Try each prefix, suffix and separator until the pairs form a complete graph."""
    for prefix, suffix, separator in _iter_patterns(headings):
        pairs = _split_pairs(_strip_affixes(headings, prefix, suffix), separator)
        size = len({name for pair in pairs.values() for name in pair})
        edge_count = len({frozenset(pair) for pair in pairs.values() if pair[0] != pair[1]})
        is_complete = size > 2 and edge_count > _MIN_PAIR_FRACTION * size * (size - 1) / 2
        if not is_complete or len({*pairs.values()}) < len(pairs):
            continue
        texts = [separator.join(pair) for pair in pairs.values()]
        affixes = {f"{prefix} {suffix}": (prefix, suffix)} | _find_affixes(headings, texts)
        if 2 * len(pairs) * len(affixes) < len(headings) or _has_similar_other_heading(
            headings, pairs
        ):
            continue
        label = select_measure(list(affixes))
        prefix, suffix = affixes[label] if label else (prefix, suffix)
        heading_indices = {heading: index for index, heading in enumerate(headings)}
        regions = _order_regions(pairs)
        indices = {name: k for k, name in enumerate(regions)}
        columns = np.full((size, size), -1)
        for text, (first, second) in zip(texts, pairs.values(), strict=True):
            columns[indices[first], indices[second]] = heading_indices[prefix + text + suffix]
        return NamedEdges(
            tuple(name.strip(" _'\"") for name in regions),
            np.where(columns < 0, columns.T, columns),
            label or "",
            () if label else tuple(texts[0].join(parts) for parts in affixes.values()),
        )
    return None


def _strip_affixes(headings: tuple[str, ...], prefix: str, suffix: str) -> dict[int, str]:
    return {
        index: heading[len(prefix) : len(heading) - len(suffix)]
        for index, heading in enumerate(headings)
        if heading.startswith(prefix) and heading.endswith(suffix)
    }


def _find_affixes(headings: tuple[str, ...], texts: list[str]) -> dict[str, tuple[str, str]]:
    """Return the (prefix, suffix) pairs that make headings of all `texts`, by their text."""
    distinct = set(headings)
    candidates = (heading.partition(texts[0]) for heading in headings if texts[0] in heading)
    return {
        f"{prefix} {suffix}": (prefix, suffix)
        for prefix, _, suffix in candidates
        if all(prefix + text + suffix in distinct for text in texts)
    }


def _has_similar_other_heading(headings: tuple[str, ...], pairs: Pairs) -> bool:
    """Return whether a heading that is no pair differs from one of `pairs` only in its numbers.

    Regions such as Net1_1 to Net5_3 include every pair of 1 to 3, but are not edges.
    """
    patterns = [re.sub(r"\d+", "#", heading) for heading in headings]
    others = {pattern for index, pattern in enumerate(patterns) if index not in pairs}
    return any(patterns[index] in others for index in pairs)


def _iter_patterns(headings: tuple[str, ...]) -> Iterator[tuple[str, str, str]]:
    """Yield the prefixes, suffixes and separators that most headings share, the shortest first."""
    # A stride that is coprime to 2 and 3 samples each of interleaved sets of edges.
    sample = headings[:: 1 + 6 * (len(headings) // 600)]
    middle = len(headings) // 2
    examples = headings[middle : middle + 2] + headings[middle // 2 : middle // 2 + 1]
    patterns = (item for example in examples for item in _split_example(example[:200], sample))
    return itertools.islice(dict.fromkeys(patterns), 2000)


def _split_example(example: str, sample: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the prefixes, suffixes and separators of `example` that are common in `sample`."""
    tokens = re.findall(r"[^\W\d_]+|\d+|.", example)
    min_count = _MIN_SHARED_FRACTION * len(sample)
    heads = ["".join(tokens[:count]) for count in range(len(tokens))]
    tails = ["".join(tokens[count:]) for count in range(len(tokens), 0, -1)]
    # Up to five tokens, as in " <-> " or "_to_". The x of 1x2 is a token too.
    infixes = dict.fromkeys(
        "".join(tokens[start : start + length])
        for length in range(1, 6)
        for start in range(1, len(tokens) - length)
    )
    shared = (
        [part for part in parts if sum(test(text, part) for text in sample) >= min_count]
        for parts, test in (
            (heads, str.startswith),
            (tails, str.endswith),
            (infixes, str.__contains__),
        )
    )
    return itertools.islice(itertools.product(*shared), 2000)  # type: ignore[arg-type]


def _split_pairs(texts: dict[int, str], separator: str) -> Pairs:
    """Split each text where both parts recur most often, since a name may contain `separator`."""
    pattern = re.compile(f"(?<=.)(?={re.escape(separator)}.)")
    splits = {
        index: [(text[: m.start()], text[m.start() + len(separator) :]) for m in matches]
        for index, text in texts.items()
        if (matches := list(pattern.finditer(text)))
    }
    counts = Counter(name for pairs in splits.values() for pair in pairs for name in pair)

    def count_rarer_part(pair: tuple[str, str]) -> int:
        return min(counts[pair[0]], counts[pair[1]])

    best = {index: max(pairs, key=count_rarer_part) for index, pairs in splits.items()}
    minimum = statistics.median([*map(count_rarer_part, best.values())] or [0]) / 2
    # The parts of another heading, such as mean_fd, do not recur.
    return {index: pair for index, pair in best.items() if count_rarer_part(pair) > minimum}


def _order_regions(pairs: Pairs) -> tuple[str, ...]:
    """Return the order of the matrix from which the pairs were taken, as far as they show it."""
    names = list(dict.fromkeys(name for pair in pairs.values() for name in pair))
    if len({re.sub(r"\d+", "#", name) for name in names}) == 1:
        return tuple(sorted(names, key=lambda name: [*map(int, re.findall(r"\d+", name))]))
    first_counts = Counter(first for first, _ in pairs.values())
    if len({first_counts[name] for name in names}) < len(names):
        return tuple(names)
    order = sorted(names, key=lambda name: -first_counts[name])
    row_lengths = [first_counts[first] for first, _ in pairs.values()]
    is_lower_triangle = row_lengths == sorted(row_lengths)
    return tuple(order[::-1] if is_lower_triangle else order)
