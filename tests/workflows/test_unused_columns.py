"""Columns that no option names are evidence of a site, a scan length or a repetition time."""

import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, InputError, classify, predict, regress
from connectra.simulate.cohorts import planted_cohort

PLANTED = planted_cohort(n_subjects=100, n_regions=10, length=120, planted=4, strength=1.2)
MARKED = PLANTED.labels  # the scans whose connectomes differ
# Equal to MARKED in 80% of the scans, and independent of the connectomes given MARKED.
DX = MARKED ^ (pd.Series(MARKED).groupby(MARKED).cumcount() % 5 == 0).to_numpy()
LETTERS = np.array(["a", "b"])
LENGTHS = np.where(MARKED, 30, 120) - np.arange(100) % 5


def build_cohort(**columns):
    return Cohort(PLANTED.series, participants=pd.DataFrame({"dx": DX} | columns))


def build_matrix_cohort(volumes=None, **columns):
    rng = np.random.default_rng(0)
    matrices = [np.corrcoef(rng.normal(size=(10, length))) for length in LENGTHS]
    table = pd.DataFrame({"dx": DX} | columns)
    return Cohort(None, matrices, table, volumes=volumes)


def run_classify(cohort, **options):
    return classify(cohort, "dx", 1, folds=2, max_epochs=1, jobs=1, **options)


def run_regress(cohort, adjust=None):
    return regress(cohort, "dx", adjust, method="lasso", permutations=0, bootstraps=0, flips=0)


@pytest.mark.parametrize("heading", ["dataset", "cohort", "x7"])
@pytest.mark.parametrize("levels", [LETTERS, np.array([11025, 11026])])
def test_column_that_marks_connectomes_and_predicts_target_raises(heading, levels):
    with pytest.raises(InputError, match=f"`site={heading}`.*`site=none`") as error:
        run_classify(build_cohort(**{heading: levels[MARKED]}))
    assert error.value.parameters[0] == "site"


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"site": "x7"}, "x7"), ({"site": "none"}, None), ({"adjust": "x7"}, None)],
)
@pytest.mark.usefixtures("fit_one_baseline")
def test_suggested_options_run(options, expected):
    result = run_classify(build_cohort(x7=LETTERS[MARKED]), **options)
    assert result.findings.site_column == expected


@pytest.mark.usefixtures("fit_one_baseline")
def test_traits_and_harmless_columns_are_neither_removed_nor_rejected():
    cohort = build_cohort(
        sex=MARKED,
        x1=np.array(["M", "F"])[MARKED],
        second_diagnosis=MARKED,
        medication=LETTERS[MARKED],
        x2=np.where(DX, LETTERS[MARKED], "c"),  # a subtype
        x3=LETTERS[DX],  # the target under another name
    )
    assert run_classify(cohort).findings.site_column is None
    # The connectomes differ by dx, and not by this column given dx.
    assert not run_regress(build_cohort(dx=MARKED, x4=LETTERS[DX])).findings.imbalances


@pytest.mark.usefixtures("fit_one_baseline")
def test_predict_compares_within_a_column_that_behaves_like_a_site():
    other = planted_cohort(n_subjects=30, n_regions=10, length=120, planted=4, seed=5)
    model = run_classify(Cohort(other.series, participants=pd.DataFrame({"dx": other.labels})))
    result = predict(model, build_cohort(x7=LETTERS[MARKED]))
    assert result.findings.scoring.site_column == "x7"
    assert result.predictions["block"].tolist() == pd.factorize(MARKED)[0].tolist()


def test_repetition_time_is_treated_exactly_as_a_site():
    times = np.where(MARKED, 2.4, 0.8) + 1e-4 * (np.arange(100) % 2)
    by_time, by_site = build_cohort(TR=times), build_cohort(site=LETTERS[MARKED], TR=times)
    actual, expected = run_classify(by_time), run_classify(by_site)
    assert actual.findings.site_column == "TR"
    pd.testing.assert_frame_equal(actual.scores, expected.scores)
    pd.testing.assert_frame_equal(
        predict(actual, build_cohort(repetition_time=times.round(1))).predictions,
        predict(expected, by_site).predictions,
    )


@pytest.mark.parametrize("heading", ["repetition_time", "dataset", "x7"])
def test_regress_cautions_as_it_does_for_a_site(heading):
    values = np.where(MARKED, 2.4, 0.8)
    (expected,) = run_regress(build_cohort(site=values)).findings.imbalances
    cohort = build_cohort(**{heading: values})
    (actual,) = run_regress(cohort).findings.imbalances
    assert (actual.kind, actual.column, actual.p) == ("site", heading, pytest.approx(expected.p))
    assert not run_regress(cohort, heading).findings.imbalances


def test_column_of_volume_counts_gives_the_lengths_of_matrices():
    assert build_matrix_cohort(n_volumes=LENGTHS + 10).lengths.tolist() == list(LENGTHS + 10)
    assert build_matrix_cohort("none", n_volumes=LENGTHS).lengths is None
    with pytest.raises(InputError, match=r"missing for 1 scans\. Set `volumes=n_volumes`"):
        build_matrix_cohort(n_volumes=[np.nan, *LENGTHS[1:]])


@pytest.mark.parametrize(
    "columns", [{"x7": LENGTHS}, {"scan_minutes": LENGTHS / 30}, {"frames_censored": 120 - LENGTHS}]
)
@pytest.mark.parametrize("run_analysis", [run_classify, run_regress])
def test_column_that_tracks_the_noise_of_matrices_raises(columns, run_analysis):
    with pytest.raises(InputError, match="`volumes=none`") as error:
        run_analysis(build_matrix_cohort(**columns))
    assert error.value.parameters == ("volumes",)


def test_lengths_can_be_named_or_ignored():
    assert run_regress(build_matrix_cohort("x7", x7=LENGTHS)).findings.adjusted == ["1/length"]
    assert run_regress(build_matrix_cohort("none", x7=LENGTHS)).findings.adjusted == []


@pytest.mark.usefixtures("fit_one_baseline")
def test_repeated_scans_do_not_make_a_trait_of_persons_a_site():
    persons = np.arange(80) // 10
    rng = np.random.default_rng(0)
    mixing = np.eye(10) + 0.1 * rng.normal(size=(8, 10, 10))
    table = {"participant_id": [f"MSC{p:02}_ses-{i % 10}" for i, p in enumerate(persons)]}
    table |= {"dx": persons // 4, "x7": LETTERS[[0, 0, 0, 1, 0, 1, 1, 1]][persons]}
    cohort = Cohort(rng.normal(size=(80, 100, 10)) @ mixing[persons], None, pd.DataFrame(table))
    assert classify(cohort, "dx", 1, folds=4, max_epochs=1, jobs=1).findings.groups == 8


def test_site_that_contributes_only_one_class_raises():
    with pytest.raises(InputError, match="`site=x7`"):
        run_classify(build_cohort(dx=DX & MARKED, x7=LETTERS[MARKED]))


@pytest.mark.parametrize("heading", ["x7", "usable_min"])
def test_lengths_are_evident_in_singular_matrices_of_filtered_series(heading):
    rng = np.random.default_rng(0)
    mixing = np.eye(40) + 0.3 * rng.normal(size=(40, 40))
    labels = np.arange(60) % 2
    lengths = np.where(labels, 60, 120)
    # Filtering leaves one degree of freedom in five volumes.
    matrices = [np.corrcoef(mixing @ rng.normal(size=(40, length // 5))) for length in lengths]
    with pytest.raises(InputError, match=f"'{heading}'.*`volumes=none`"):
        run_classify(Cohort(None, matrices, pd.DataFrame({"dx": labels, heading: lengths})))
