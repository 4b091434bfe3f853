"""The functional network of each region, from an atlas's column or from the regions' names."""

import re
from collections.abc import Iterable

import pandas as pd

# With more groups than this, the names state anatomical structures, such as the 34 of Desikan.
MAX_NETWORK_COUNT = 30
_HEMISPHERE = re.compile(r"(?<![^\W_])(?:[lr]h?|left|right|ctx)(?![^\W_])[\W_]?", re.IGNORECASE)
# The field after "networks", as in Schaefer's 7Networks_Vis_1 and CONN's networks.Salience.ACC.
_DECLARED_FIELD = re.compile(r"(?i)(?:^|\d)networks?[\W_]+([^\W\d_][^\W_]*)[\W_]")
# The words before the first separator or counter: Default_1, Cingulo-Opercular-01, Visual2-03.
_FIRST_FIELD = re.compile(r"^[\W\d_]*([^\W\d_][^\W_]*(?:[ -][^\W\d_]+)*)(?:[_.]|[ -]\d)")
_WORD = re.compile(r"[^\W\d_]+")
_COUNTER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")
# Every published partition has some of these systems. One of them shows that a field or a column
# is functional; the other networks in it may have any name.
_CANONICAL_SYSTEM = re.compile(
    r"default|dmn|vis(ual)?(?![a-z]{5})|(som|sensori)[a-z]*mot|(dors|vent|sal)[a-z ]*att|salience|"
    r"limbic|cont(rol)?[abc]?$|fronto.?parietal|temppar|(fp|sm|da|va|ce)n$",
    re.IGNORECASE,
)
# A negation in place of a name: "No network found", "None", "not assigned", "Uncertain", "n/a".
_NEGATION = re.compile(
    r"(no|not|none|null|nan|n/?a)([\W_].*)?|no(ne?)?[\W_]?network.*|un([a-z]+ed|known|certain)|\W*",
    re.IGNORECASE,
)
_IGNORED_PUNCTUATION = re.compile(r"(?<!\d)[\s._]+|[\s._]+(?!\d)|(?<=\D)-(?=\w)")


def resolve_functional_networks(atlas: pd.DataFrame) -> pd.Series:
    """Return each region's functional network (n_regions,), or NaN where it has none.

    They are the column `network` or, if that is empty, a field of the names in `region`. Spellings
    that differ in letter case or separators take the first of them.
    """
    networks = atlas["network"]
    if networks.isna().all():
        networks = _parse_networks(atlas["region"])
    if pd.api.types.is_numeric_dtype(networks):
        return networks
    texts = [str(name).strip() for name in networks.astype(object).fillna("")]
    spellings: dict[str, str] = {}
    names = [spellings.setdefault(_IGNORED_PUNCTUATION.sub("", t.casefold()), t) for t in texts]
    return pd.Series(names, atlas.index).mask([bool(_NEGATION.fullmatch(t)) for t in texts])


def count_canonical_systems(names: Iterable[str]) -> int:
    """Return how many of the distinct `names` are systems such as the default mode or visual."""
    return sum(bool(_CANONICAL_SYSTEM.match(name)) for name in set(names))


def _find_canonical_word(names: pd.Series) -> pd.Series:
    """Return the first word of `names` that names several systems, as in ROI7_Default or DMN3."""
    word_lists = names.map(_WORD.findall)
    for index in range(max(map(len, word_lists), default=0)):
        words = word_lists.str[index]
        is_canonical = words.fillna("").map(_CANONICAL_SYSTEM.match).notna()
        has_systems = words[is_canonical].nunique() > 1 and is_canonical.mean() >= 0.5
        if has_systems and words.nunique() <= MAX_NETWORK_COUNT:
            return words
    return names[:0]


def _parse_networks(regions: pd.Series) -> pd.Series:
    """Return the networks that `regions` state, if at least half of the names state one."""
    names = regions.astype(object).map(lambda name: _HEMISPHERE.sub("", name)).astype(object)
    networks = names.str.extract(_DECLARED_FIELD, expand=False)
    if networks.notna().mean() < 0.5:
        fields = names.str.extract(_FIRST_FIELD, expand=False)
        is_canonical = fields.fillna("").map(_CANONICAL_SYSTEM.match).notna()
        is_numbered_group = names.map(_COUNTER.search).notna() & fields.fillna("").map(
            str.casefold
        ).duplicated(keep=False)
        networks = fields.where(is_canonical | is_numbered_group)
        if not is_canonical.any() or networks.nunique() > MAX_NETWORK_COUNT:
            networks = networks[:0]
    if 2 * networks.count() < len(regions):
        networks = _find_canonical_word(names)
    if 2 * networks.count() < len(regions):
        return pd.Series(index=regions.index, dtype=float)
    return networks
