"""Selection of the effects that are drawn."""

import pandas as pd

from connectra.reporting.effects import MAX_EFFECTS, list_effects, select_effects


def test_only_significant_terms_are_selected(make_regression):
    result = make_regression()
    assert [effect.name for effect in select_effects(result, list_effects(result))] == ["age"]


def test_factor_with_many_levels_does_not_displace_other_terms(make_regression):
    levels = [f"site[{k}]" for k in range(12)]
    result = make_regression(4, terms=(*levels, "age"))
    for spec in result.run["findings"]["effects"][:-1]:
        spec["term"] = "site"
    result.edges["r_t"] = result.edges.index.astype(float)  # later levels are stronger
    result.edges.loc[result.edges["term"] == "age", "r_t"] = 0.1
    result.tables["covariates"] = pd.DataFrame({"term": ["site", "age"], "p": [0.001, 0.01]})
    selected = select_effects(result, list_effects(result))
    assert [effect.key for effect in selected] == [*levels[1 - MAX_EFFECTS :], "age"]
