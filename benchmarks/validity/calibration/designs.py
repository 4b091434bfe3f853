"""The study designs. Each maps a random generator, and optionally a region count, to a data set."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import cohorts
from benchmarks.validity.calibration.datasets import (
    REGION_COUNT,
    Dataset,
    Rng,
    Sampler,
    build_participants,
)
from connectra import Cohort

DESIGNS: dict[str, Callable[..., Dataset]] = {}
LARGE_COHORT = {"connectra._utils.arrays.MIN_LARGE_ENTRY_COUNT": 0}
TWO_COSETS = {"benchmarks.validity.calibration.regress.FLIP_COUNT": 1039}
# The rank is a fifth of the scans, as it is at 2,560 scans, so that most components are omitted.
LOW_RANK_WHITENER = {
    "connectra.inference.scores._MAX_EXACT_WHITENER_SIZE": 0,
    "connectra.inference.scores._WHITENER_RANK": 32,
}


def register_design(name: str, default_region_count: int = REGION_COUNT, **parameters):
    """Register a function of a `Sampler` and `parameters` as the design `name`."""

    def register(function):
        def draw_dataset(rng: Rng, region_count: int = default_region_count) -> Dataset:
            return replace(function(Sampler(rng, region_count), **parameters), design_name=name)

        DESIGNS[name] = draw_dataset
        return function

    return register


def draw_label(sampler: Sampler, count: int, total: int) -> np.ndarray:
    return sampler.rng.permutation(total) < count


@register_design("independent")
@register_design("three_regions", 3)
@register_design("twelve_scans", scan_count=12, covariate_count=1)
@register_design("fifteen_covariates", scan_count=30, covariate_count=15)
def draw_independent_scans(sampler, scan_count=100, covariate_count=0):
    covariates = {f"x{i}": sampler.rng.normal(size=scan_count) for i in range(covariate_count)}
    columns = covariates | {"label": draw_label(sampler, scan_count // 2, scan_count)}
    return sampler.build_dataset(
        sampler.draw_residuals(scan_count), columns, adjust=tuple(covariates)
    )


@register_design("correlated_effect")
def draw_correlated_effect(sampler):
    """`cause` shifts 20% of the edges by 0.6 SD, and correlates with `label` and `score`."""
    rng = sampler.rng
    cause = rng.normal(size=80)
    label, score = 0.7 * cause + 0.71 * rng.normal(size=(2, 80))
    return sampler.build_dataset(
        sampler.draw_residuals(80),
        {"label": label > 0, "score": score, "cause": cause},
        {"cause": 0.6 * sampler.edge_sd * (rng.random(sampler.edge_count) < 0.2)},
        test="label + score + cause",
        imbalanced=("score", "cause"),
    )


@register_design("heavy_tails")
def draw_heavy_tails(sampler):
    residuals = sampler.draw_residuals(40) / np.sqrt(sampler.rng.chisquare(3, (40, 1)).clip(0.1))
    return sampler.build_dataset(residuals, {"label": draw_label(sampler, 20, 40)})


@register_design("skewed_edges")
def draw_skewed_edges(sampler):
    residuals = sampler.edge_sd * np.expm1(sampler.draw_residuals(60) / sampler.edge_sd / 2)
    return sampler.build_dataset(residuals, {"label": draw_label(sampler, 15, 60)})


@register_design("noisier_half", 30, count=20, total=40, ratio=1.5)
@register_design("noisier_minority", count=10, total=60, ratio=2)
@register_design("quieter_minority", count=10, total=60, ratio=0.5)
@register_design("noisier_edges", count=15, total=60, ratio=2, affected="fifth")
@register_design("noisier_regions", 20, count=10, total=100, ratio=2, affected="regions")
def draw_unequal_variances(sampler, count, total, ratio, affected="all"):
    """Give `count` scans `ratio` times the SD on all edges, a fifth, or those of two regions."""
    label, edges = draw_label(sampler, count, total), np.arange(sampler.edge_count)
    ends = np.array(np.tril_indices(int(np.sqrt(2 * len(edges))) + 1, -1))
    is_affected = {"all": edges >= 0, "fifth": edges % 5 == 0, "regions": ends.min(axis=0) < 2}
    scales = np.where(np.outer(label, is_affected[affected]), ratio, 1)
    return sampler.build_dataset(sampler.draw_residuals(total) * scales, {"label": label})


@register_design("high_leverage")
def draw_high_leverage(sampler):
    """Draw a log-normal `score` that also makes the scans noisier."""
    score = sampler.rng.lognormal(size=60)
    residuals = sampler.draw_residuals(60) * np.sqrt((1 + score) / 2)[:, None]
    return sampler.build_dataset(residuals, {"label": draw_label(sampler, 30, 60), "score": score})


@register_design("small_levels", sizes=(40, 20, 6, 3, 1))
@register_design("eight_levels", sizes=(40, 25, 15, 12, 10, 8, 6, 4))
@register_design("pairwise", sizes=(30, 20, 10), pairwise="level")
def draw_factor(sampler, sizes, pairwise=None):
    """Raise the SD from 1 in the largest level to 2 in the smallest."""
    level = np.repeat(np.arange(len(sizes)), sizes)
    residuals = sampler.draw_residuals(len(level)) * (1 + level / level.max())[:, None]
    columns = {"label": level > 0, "level": level}
    return sampler.build_dataset(residuals, columns, test="level + score", pairwise=pairwise)


@register_design("curve_and_interaction")
def draw_curve_and_interaction(sampler):
    label = draw_label(sampler, 20, 60)
    residuals = sampler.draw_residuals(60) * (1 + label / 2)[:, None]
    columns = {"label": label, "age": sampler.rng.uniform(20, 60, 60)}
    return sampler.build_dataset(residuals, columns, test="label * score + bs(age, df=3)")


@register_design("short_scans")
@register_design("variable_lengths", spread=0.35)
@register_design("short_matrices", spread=0.02, has_series=False)
def draw_short_scans(sampler, spread=0.0, has_series=True):
    """Real series, of which one group keeps a fraction 0.6 +- `spread` of 140 volumes."""
    rng, label = sampler.rng, draw_label(sampler, 30, 60)
    lengths = (140 * (np.where(label, 0.6, 1) + rng.uniform(-spread, spread, 60))).astype(int)
    series = [x[:n] for x, n in zip(sampler.draw_series(60, 190), lengths, strict=True)]
    columns = {"label": label, "score": rng.normal(size=60), "mean_fd": sampler.draw_motion(60)}
    table = build_participants(columns)
    if has_series:
        return Dataset(Cohort(series, participants=table))
    matrices = [np.corrcoef(scan.T) for scan in series]
    return Dataset(Cohort(networks=matrices, participants=table, volumes=lengths))


@register_design("hcp")
def draw_hcp(sampler):
    """200 of HCP's unmodified connectomes (15 regions), permuted against their covariates."""
    rng, (covariates, _) = sampler.rng, cohorts.hcp()
    reading, vocabulary, thickness = rng.choice(covariates, 200, replace=False).T[:3]
    columns = {"label": thickness > 0, "score": reading, "vocabulary": vocabulary}
    table = build_participants(columns | {"mean_fd": sampler.draw_motion(200)})
    cohort = Cohort(
        networks=rng.choice(cohorts.load_hcp_matrices(), 200, False), participants=table
    )
    return Dataset(cohort, "label + score + vocabulary", imbalanced=("score", "vocabulary"))


@register_design("twenty_sites")
def draw_abide_sites(sampler):
    """200 unmodified scans. The prevalence of `label` and the mean of `score` differ by site."""
    rng, (matrices, table) = sampler.rng, sampler.draw_scans(200)
    site = pd.factorize(table["site"])[0]
    label = rng.random(200) < rng.uniform(0.2, 0.8, site.max() + 1)[site]
    score = rng.normal(size=200) + rng.normal(size=site.max() + 1)[site]
    columns = {"label": label, "score": score, "site": site, "mean_fd": sampler.draw_motion(200)}
    cohort = Cohort(networks=matrices, participants=build_participants(columns))
    return Dataset(cohort, adjust=("site",), imbalanced=("site", "score"))


@register_design("motion")
def draw_abide_motion(sampler):
    """400 unmodified scans. `label` and `score` are noisy functions of their real motion."""
    matrices, table = sampler.draw_scans(400)
    motion = table["mean_fd"].to_numpy()
    ranks = table["mean_fd"].rank(pct=True).to_numpy()
    label, score = np.sqrt(12) * (ranks - 0.5) + 0.5 * sampler.rng.normal(size=(2, 400))
    table = build_participants({"label": label > 0, "score": score, "mean_fd": motion})
    cohort = Cohort(networks=matrices, participants=table)
    return Dataset(cohort, adjust=("mean_fd",), imbalanced=("mean_fd", "score"))


@register_design("logarithmic_motion")
def draw_logarithmic_motion(sampler):
    """Edges follow the logarithm of motion, which is 1 SD higher in one group."""
    rng, label = sampler.rng, draw_label(sampler, 100, 200)
    log_motion = 0.5 * (rng.normal(size=200) + label)
    slopes = sampler.edge_sd * rng.normal(size=sampler.edge_count)
    return sampler.build_dataset(
        sampler.draw_residuals(200) + np.outer(log_motion, slopes),
        {"label": label, "mean_fd": 0.1 * np.exp(log_motion)},
        adjust=("mean_fd",),
        imbalanced=("mean_fd",),
    )


@register_design("unlike_sites")
def draw_unlike_sites(sampler):
    """Sites differ in size, mean, variance, dependence between edges and prevalence."""
    rng, site = sampler.rng, np.repeat(np.arange(6), [50, 30, 20, 10, 6, 4])
    residuals = sampler.draw_residuals(120)
    residuals += rng.normal(size=(120, 1)) * sampler.draw_residuals(6)[site] / 2
    residuals = residuals * rng.uniform(0.5, 2, 6)[site, None] + sampler.draw_residuals(6)[site]
    columns = {"label": rng.random(120) < rng.uniform(0.1, 0.9, 6)[site], "site": site}
    return sampler.build_dataset(residuals, columns, adjust=("site",), imbalanced=("site",))


@register_design("harmonized_sites")
def draw_harmonized_sites(sampler):
    """Sites have SDs of 0.6, 1 and 1.6, and `cause` shifts half of the edges by 0.8 SD."""
    rng, site = sampler.rng, np.arange(150) % 3
    residuals = sampler.draw_residuals(150) * np.array([0.6, 1, 1.6])[site, None]
    label = rng.random(150) < np.array([0.3, 0.5, 0.7])[site]
    return sampler.build_dataset(
        residuals + 0.5 * sampler.draw_residuals(3)[site],
        {"label": label, "site": site, "cause": rng.integers(2, size=150)},
        {"cause": 0.8 * sampler.edge_sd * (np.arange(sampler.edge_count) % 2)},
        test="label + score + cause",
        harmonize="site",
        imbalanced=("site",),
    )


@register_design("varying_site_effects")
def draw_varying_site_effects(sampler):
    """Vary the effect of `label` around 0 between 10 sites, which are the sampling units."""
    site, label = np.arange(200) % 10, draw_label(sampler, 100, 200)
    residuals = sampler.draw_residuals(200)
    residuals += 0.3 * label[:, None] * sampler.draw_residuals(10)[site]
    columns = {"label": label, "site": site}
    return sampler.build_dataset(residuals, columns, adjust=("site",), groups="site")


@register_design("families")
@register_design("families_100_regions", 100)
def draw_families(sampler):
    """30 families of two people with two scans each. `label` and `score` belong to the person."""
    rng, person, family = sampler.rng, np.arange(120) // 2, np.arange(120) // 4
    residuals = 0.5 * sampler.draw_residuals(30)[family] + 0.7 * sampler.draw_residuals(60)[person]
    label, score = rng.normal(size=(2, 60))[:, person] + 0.5 * rng.normal(size=(2, 30))[:, family]
    columns = {"label": label > 0, "score": score, "person": person, "family": family}
    residuals += 0.5 * sampler.draw_residuals(120)
    return sampler.build_dataset(residuals, columns, groups="family")


@register_design("coset_flips", overrides=TWO_COSETS)
@register_design("low_rank_whitener", 20, overrides=LOW_RANK_WHITENER)
def draw_families_in_sites(sampler, overrides, scan_count=160):
    """Families of unequal sizes within six sites, analysed by the methods for large cohorts."""
    rng, family_count = sampler.rng, scan_count // 3
    family = np.sort(rng.integers(family_count, size=scan_count))
    site = rng.integers(6, size=family_count)[family]
    residuals = sampler.draw_residuals(scan_count)
    residuals += 0.7 * sampler.draw_residuals(family_count)[family]
    residuals = residuals * rng.uniform(0.7, 1.4, 6)[site, None] + sampler.draw_residuals(6)[site]
    label, score = rng.normal(size=(2, scan_count)) + rng.normal(size=(2, family_count))[:, family]
    label += 0.5 * rng.normal(size=6)[site]
    columns = {"label": label > 0, "score": score, "family": family, "site": site}
    options = {"adjust": ("site",), "groups": "family", "imbalanced": ("site",)}
    return sampler.build_dataset(residuals, columns, overrides=LARGE_COHORT | overrides, **options)


@register_design("twins_sites_visits")
def draw_twin_visits(sampler):
    """36 families of twins, a sixth incomplete, in four sites, with three visits and 25% dropout.

    `label` belongs to the person and is correlated within families and sites. `score` varies at
    every level. Each person has a random slope on `time`.
    """
    rng = sampler.rng
    families = np.repeat(np.arange(36), 1 + (rng.random(36) >= 1 / 6))
    person, visit = _draw_visits(rng, len(families), 3, 0.25)
    family = families[person]
    site = np.repeat(np.arange(4), [14, 10, 7, 5])[family]
    residuals = 0.7 * (
        _draw_trajectories(sampler, person, visit) + sampler.draw_residuals(36)[family]
    )
    residuals = residuals * rng.uniform(0.7, 1.4, 4)[site, None] + sampler.draw_residuals(4)[site]
    label, score = (
        rng.normal(size=(2, len(families)))[:, person] + rng.normal(size=(2, 36))[:, family]
    )
    columns = {
        "label": label + 0.5 * rng.normal(size=4)[site] > 0,
        "score": score + 0.5 * rng.normal(size=len(person)),
        "time": visit,
    } | {"person": person, "family": family, "site": site}
    options = {"test": "label * I(time) + score", "adjust": ("site",), "imbalanced": ("site",)}
    return sampler.build_dataset(residuals, columns, groups="family,person", **options)


@register_design("between_person_effect")
def draw_between_person_effect(sampler):
    """40 people with up to three visits. Their mean `dose` shifts half of the edges by 0.5 SD."""
    rng = sampler.rng
    person, visit = _draw_visits(rng, 40, 3, 0.25)
    dose = rng.normal(size=40)[person] + 0.7 * rng.normal(size=len(person))
    columns = {
        "label": draw_label(sampler, 20, 40)[person],
        "person": person,
        "dose": dose,
        "mean_dose": pd.Series(dose).groupby(person).transform("mean").to_numpy(),
    }
    dataset = sampler.build_dataset(
        _draw_trajectories(sampler, person, visit),
        columns,
        {"mean_dose": 0.5 * sampler.edge_sd * (np.arange(sampler.edge_count) % 2)},
        test="within(dose) + between(dose)",
        groups="person",
    )
    return replace(dataset, effects={"between(dose)": dataset.effects["mean_dose"]})


@register_design("simple_effects")
def draw_simple_effects(sampler):
    """Arms of 12 and 24 people with up to three visits, which are compared within each arm."""
    person, visit = _draw_visits(sampler.rng, 36, 3, 0.15)
    label = draw_label(sampler, 12, 36)[person]
    residuals = _draw_trajectories(sampler, person, visit) * (1 + label / 2)[:, None]
    options = {"test": "label * level", "pairwise": "level | label", "groups": "person"}
    return sampler.build_dataset(
        residuals, {"label": label, "level": visit, "person": person}, **options
    )


@register_design("two_days")
def draw_two_days(sampler):
    """30 people with two scans on each of two days. `label` and `score` belong to the day."""
    rng, day, person = sampler.rng, np.arange(120) // 2, np.arange(120) // 4
    residuals = 0.7 * sampler.draw_residuals(30)[person] + 0.5 * sampler.draw_residuals(60)[day]
    label = (day + rng.integers(2, size=30)[person]) % 2
    columns = {"label": label, "score": rng.normal(size=60)[day], "person": person}
    residuals += 0.5 * sampler.draw_residuals(120)
    return sampler.build_dataset(residuals, columns, groups="person")


@register_design("random_slopes")
def draw_random_slopes(sampler):
    """30 people with four visits and slopes of mean 0. `label` and `score` follow the visit."""
    person, visit = np.divmod(np.arange(120), 4)
    residuals = _draw_trajectories(sampler, person, visit - 1.5)
    score = visit + sampler.rng.normal(size=30)[person]
    columns = {"label": visit >= 2, "score": score, "person": person}
    return sampler.build_dataset(residuals, columns, groups="person", imbalanced=("score",))


@register_design("group_by_time", 20, count=10, total=40, dropout=0.25)
@register_design("individual_slopes", count=8, total=20, dropout=0.0)
def draw_group_by_time(sampler, count, total, dropout):
    """Four visits with random slopes. After each visit, a fraction `dropout` leaves the study."""
    person, visit = _draw_visits(sampler.rng, total, 4, dropout)
    columns = {"label": draw_label(sampler, count, total)[person], "time": visit, "person": person}
    residuals = _draw_trajectories(sampler, person, visit)
    return sampler.build_dataset(residuals, columns, test="label * I(time)", groups="person")


@register_design("repeated_scans", group_count=40, max_size=4, column="person")
@register_design("twelve_families", group_count=12, max_size=8)
@register_design("ten_groups", group_count=10, max_size=30)
@register_design("eight_groups", sizes=(40, 25, 15, 12, 10, 8, 6, 4))
def draw_unequal_groups(sampler, group_count=0, max_size=0, sizes=(), column="family"):
    """`label` is constant within a group, and `score` varies both between and within groups."""
    rng = sampler.rng
    sizes = sizes or rng.integers(1, max_size + 1, group_count)
    group = np.repeat(np.arange(len(sizes)), sizes)
    residuals = sampler.draw_residuals(len(sizes))[group] + 0.7 * sampler.draw_residuals(len(group))
    label = draw_label(sampler, len(sizes) // 2, len(sizes))[group]
    score = rng.normal(size=len(sizes))[group] + 0.5 * rng.normal(size=len(group))
    columns = {"label": label, "score": score, column: group}
    return sampler.build_dataset(residuals, columns, groups=column)


@register_design("two_conditions", 30)
@register_design("person_terms", adjust=("person",))
@register_design("four_conditions", count=4)
def draw_conditions(sampler, count=2, adjust=()):
    """15 people in `count` conditions of increasing noise."""
    person, level = np.divmod(np.arange(15 * count), count)
    residuals = sampler.draw_residuals(len(person)) * (1 + level)[:, None] / 2
    residuals += sampler.draw_residuals(15)[person]
    score = sampler.rng.normal(size=len(person))
    columns = {"label": level >= count / 2, "level": level, "score": score, "person": person}
    options = {"test": "level + score", "adjust": adjust, "groups": "person"}
    return sampler.build_dataset(residuals, columns, **options)


def _draw_visits(
    rng: Rng, person_count: int, visit_count: int, dropout: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each scan's person and visit. After each visit, a fraction `dropout` leaves."""
    is_retained = rng.random((person_count, visit_count - 1)) >= dropout
    person = np.repeat(np.arange(person_count), 1 + is_retained.cumprod(axis=1).sum(axis=1))
    return person, np.arange(len(person)) - np.searchsorted(person, person)


def _draw_trajectories(sampler: Sampler, person: np.ndarray, time: np.ndarray) -> np.ndarray:
    intercepts, slopes = (sampler.draw_residuals(person.max() + 1)[person] for _ in range(2))
    return intercepts + slopes * time[:, None] / 2 + 0.7 * sampler.draw_residuals(len(person))
