"""The methods paragraph of a regression. Each `yield` is one or two sentences."""

import re
from collections.abc import Iterable, Iterator

from connectra.reporting.text.common import assemble_methods, describe_groups, describe_splines
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_column_name,
    format_count,
    format_list,
)
from connectra.reporting.text.graph_measures import describe_graph_methods
from connectra.reporting.text.regression import describe_seed
from connectra.reporting.text.repeated_measures import describe_random_effects
from connectra.results.schema.families import EDGES
from connectra.results.schema.regression import RegressionData

SPARSE_MODELS = {
    "mssl": "the multivariate spike-and-slab lasso (Deshpande et al., 2019), which also estimates "
    "the dependence between them",
    "lasso": "the lasso (Tibshirani, 1996), with each entry's penalty chosen by cross-validation",
    "slope": "SLOPE (Bogdan et al., 2015), fitted to each entry",
}


def write_methods(result: RegressionData) -> str:
    """Return the methods paragraph, in the past tense of a manuscript."""
    steps = [*_describe_model(result), *_describe_term_tests(result)]
    if result.findings.has_correlation_tests:
        steps += _describe_correlation_tests(result)
    if "r_d_z" in result.edges and result.edges["r_d_z"].notna().any():
        steps.append(
            "The paired effect size d_z is the mean within-person difference divided by the "
            "standard deviation of the differences, given the other terms."
        )
    steps += [*_describe_other_responses(result), *describe_graph_methods(result)]
    steps += _describe_sparse_model(result)
    if group_count := result.findings.groups:
        groups = describe_groups(group_count, result.options.groups)
        steps.append(f"{groups}, which were flipped and resampled whole.")
    steps += describe_random_effects(result)
    return assemble_methods(result, steps)


def _describe_model(result: RegressionData) -> Iterator[str]:
    findings = result.findings
    model = _format_terms(findings.terms)
    if findings.adjusted:
        model += f", adjusting for {_format_terms(findings.adjusted)}"
    yield (
        "Following Connectivity Regression (Desai et al., 2025), we regressed the off-diagonal "
        f"entries of each connectome's matrix logarithm (Archakov and Hansen, 2021) on {model}."
    )
    yield from describe_seed(result)
    if result.options.measure == "partial":
        yield (
            "Partial correlations, each given all other regions, were computed from the inverse "
            "of each connectome."
        )
    yield from describe_splines(findings.splines)
    if findings.length_handling:
        yield findings.length_handling
    if column := result.options.harmonize:
        yield (
            f"Before every test, the means and variances of the levels of {column} were "
            "equalised by ComBat (Johnson et al., 2007), which was fitted without the tested terms "
            f"and preserved any other adjustment terms; {column} stayed in the model. Effect sizes "
            f"and their intervals were estimated from the data {findings.estimated} ComBat."
        )


def _format_terms(terms: Iterable[str]) -> str:
    names = (re.sub(r"^C\((\w+)\)$", r"\1 (categorical)", term) for term in terms)
    return format_list((format_column_name(n) if ":" in n else n for n in names), None)


def _describe_term_tests(result: RegressionData) -> Iterator[str]:
    if flips := result.options.flips:
        scale = f", on the Fisher z (arctanh) of the {result.measure_name}s,"
        scale = "" if result.options.has_logarithm_omnibus else scale
        yield (
            f"Each term was tested given all the others{scale} by a score test with "
            f"{format_count(flips, 'random sign flip')}, with scans weighted to equal residual "
            f"variance. The family-wise error rate was held at {SIGNIFICANCE_LEVEL} across terms, "
            "and separately across all entries of all terms (Westfall and Young, 1993); q-values "
            "are false discovery rates (Benjamini and Hochberg, 1995)."
        )


def _describe_correlation_tests(result: RegressionData) -> Iterator[str]:
    options, findings = result.options, result.findings
    is_partial = options.measure == "partial"
    if options.flips:
        measure = "partial correlations" if is_partial else "unshrunk correlations"
        edges = "the seed's edges" if findings.seed_regions else "all edges"
        yield (
            "To locate effects, the same model and sign flips were applied, with unweighted "
            f"scores, to the Fisher z (arctanh) of the {measure}. We tested the mean "
            f"over {edges}, the mean within and between functional networks, each region (by the "
            "sum of its edges' squared scores) and each edge, and held the family-wise error rate "
            f"at {SIGNIFICANCE_LEVEL} within each of these families, across all tested effects."
        )
    source = "those that the atlas names"
    if findings.network_source == "communities":
        source = (
            "communities from Ward's clustering of the cohort's precision-weighted mean "
            "connectome, which used no tested variable"
        )
    if len(findings.networks) > 1:
        yield f"The {len(findings.networks)} functional networks were {source}."
    if options.flips:
        yield from _describe_clusters(result)
        if count := sum(effect.is_pairwise for effect in findings.effects):
            yield (
                f"The levels of {_format_pairwise(result)} were compared in "
                f"{format_count(count, 'pair')} by the same tests, with family-wise corrections "
                "across all pairs and separate from those of the terms."
            )
    estimator = "generalised least-squares" if result.findings.random_effects else "least-squares"
    yield (
        f"Differences in {'partial ' * is_partial}r are {estimator} estimates from the "
        f"untransformed {result.measure_name}s, with 95% confidence intervals that were not "
        "corrected for multiplicity."
    )


def _format_pairwise(result: RegressionData) -> str:
    return re.sub(r"\s*\|\s*", " within each level of ", str(result.options.pairwise))


def _describe_other_responses(result: RegressionData) -> Iterator[str]:
    by_table = {f.table: f.quantity for f in result.findings.families if not f.has_own_report}
    quantities = dict.fromkeys(q for q in by_table.values() if q != by_table.get(EDGES.table))
    if quantities and result.options.flips:
        yield (
            f"The same model and sign flips were applied to {format_list(quantities, None)}, with "
            "a separate family-wise correction for each family of tests."
        )


def _describe_clusters(result: RegressionData) -> Iterator[str]:
    options = result.options
    correction = "against the maximum over both signs and all effects in each flip"
    if options.cluster == "nbs":
        yield (
            "For the network-based statistic (Zalesky et al., 2010), edges with |t| above "
            f"{options.cluster_threshold:g} formed connected components by sign, whose numbers of "
            f"edges were tested {correction}."
        )
    elif exponents := result.findings.tfce_exponents:
        yield (
            "Threshold-free cluster enhancement (Baggio et al., 2018), with an extent exponent of "
            f"{exponents[0]:g} and a height exponent of {exponents[1]:g}, was integrated by sign "
            f"from |t| = {options.cluster_threshold:g}, and tested {correction}."
        )


def _describe_sparse_model(result: RegressionData) -> Iterator[str]:
    options, findings = result.options, result.findings
    refit = ", and refitted by least squares" if options.refit else ""
    model = SPARSE_MODELS[options.method]
    yield f"Entries of the matrix logarithm were selected by {model}{refit}."
    if limit := findings.block_limit:
        yield f"That dependence was estimated within blocks of at most {limit:,} entries."
    if options.bootstraps:
        threshold = findings.stability_threshold
        rule = "no threshold" if threshold is None else f"a threshold of {threshold:.2g}"
        yield (
            f"Stability is the share of {format_count(options.bootstraps, 'bootstrap refit')} that "
            f"selected an association; {rule} kept the estimated false discovery rate within "
            f"{options.fdr:g}."
        )
    has_permutations = options.permutations and result.covariates["p_paper"].notna().any()
    if has_permutations:
        count = format_count(options.permutations, "permutation")
        yield f"The published permutation test was run for comparison, with {count}."
    has_refits = options.method == "mssl" and (options.bootstraps or has_permutations)
    if has_refits and findings.block_limit and findings.refits_keep_blocks:
        yield "Refits kept the blocks of dependent entries that the original fit had determined."
