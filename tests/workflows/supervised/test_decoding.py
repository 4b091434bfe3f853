"""`decode`, and `classify` with three classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import confusion_matrix, mean_absolute_error, roc_auc_score

from connectra import InputError, classify, decode, load_result, predict


@pytest.fixture(scope="module")
def result(make_study):
    return make_study().run_analysis("score", trials=2)


def test_decode_recovers_planted_effect_with_every_model(result):
    models = ["braingnn", "sparse_linear", "kernel_ridge", "ridge_tangent", "ridge_pearson", "cpm"]
    assert result.scores.model.tolist() == models
    assert (result.scores.r_low > 0.3).all()
    rows = result.predictions.query("model == 'cpm'")
    scores = result.scores.set_index("model").loc["cpm"]
    assert scores.mae == pytest.approx(mean_absolute_error(rows.observed, rows.predicted))
    assert result.regions.query("p_fwer <= 0.05").region.tolist() == ["1", "2", "3"]
    assert sum(result.findings.view_shares.values()) == pytest.approx(1)


def test_residual_correction_is_fitted_to_other_folds(result):
    for _, rows in result.predictions.groupby(["model", "trial"]):
        own, others = rows.query("fold == 2"), rows.query("fold != 2")
        trend = LinearRegression().fit(others[["observed"]], others.predicted - others.observed)
        expected = own.predicted - own.observed - trend.predict(own[["observed"]])
        np.testing.assert_allclose(own.corrected_residual, expected, atol=1e-6)
    correlations = result.predictions.corr(numeric_only=True).observed
    assert abs(correlations.corrected_residual) < -correlations.residual / 3


def test_decode_result_round_trips_with_report(result, tmp_path):
    result.save(tmp_path)
    loaded = load_result(tmp_path)
    pd.testing.assert_frame_equal(loaded.predictions, result.predictions)
    assert loaded.summary() == result.summary()
    assert "Shen X" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_site_is_not_credited_to_continuous_target(study):
    # The connectome and the target both differ between two sites, and are otherwise unrelated.
    noise = np.random.default_rng(1).standard_normal(48)
    study.table = study.table.assign(
        site=study.table.dx, score=noise + 4 * (study.table.score > 40)
    )
    default, overridden = (study.run_analysis("score", site=site) for site in (None, "none"))
    assert (overridden.scores.r_low > 0).all()
    assert (default.scores.r_low <= 0).all()
    assert default.regions.p_fwer.min() > 0.05 > overridden.regions.p_fwer.min()
    assert default.summary()[0].startswith(
        "BrainGNN was not significantly better than chance at predicting score"
    )


@pytest.mark.usefixtures("fit_one_baseline", "skip_figure_rendering")
def test_leave_out_names_each_site_with_interval(study):
    result = study.run_analysis("score", leave_out="city")
    rows = result.fold_scores.query("model == 'braingnn'").set_index("fold")
    oslo = result.predictions.query("model == 'braingnn' and fold == 'Oslo'")
    assert rows.r["Oslo"] == pytest.approx(oslo.observed.corr(oslo.predicted))
    assert ((rows.r_low < rows.r) & (rows.r < rows.r_high)).all()
    assert "3 of the 3 left-out values of city (Lima, Oslo and Pune)" in " ".join(result.summary())
    assert "<td>Oslo</td>" in result._repr_html_().replace("&lt;", "<").replace("&gt;", ">")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (7.0, r"is constant \(7.0\)"),
        (np.arange(48) % 2, "contains classes .* Use classify"),
        (["a", "b", "c"] * 16, "contains classes"),
        (np.maximum(np.arange(48) - 45, 0), "2 participants in the upper half"),
    ],
)
def test_invalid_continuous_target_raises(study, values, message):
    study.table["score"] = values
    with pytest.raises(InputError, match=message):
        decode(study.build_cohort(), "score")


@pytest.mark.usefixtures("fit_one_baseline")
def test_three_classes_have_macro_auc_class_aucs_and_confusion(study, tmp_path):
    result = study.run_analysis("grade", holdout="release == 'second'")
    rows, scores = result.predictions.query("model == 'braingnn'"), result.scores.iloc[0]
    classes = ["high", "low", "medium"]  # two of them are also suffixes of intervals
    aucs = [roc_auc_score(rows.label == name, rows[f"probability_{name}"]) for name in classes]
    np.testing.assert_allclose(scores[[f"auc_class_{name}" for name in classes]].tolist(), aucs)
    assert scores.auc_low < scores.auc == pytest.approx(np.mean(aucs))
    assert scores.auc > 0.7
    proportions = study.table.query("release == 'first'").grade.value_counts(normalize=True)
    ratios = rows.filter(like="probability").to_numpy() / proportions[classes].to_numpy()
    expected = confusion_matrix(rows.label, np.array(classes)[ratios.argmax(axis=1)])
    assert result.confusion.query("model == 'braingnn'")["count"].tolist() == list(expected.flat)
    result.save(tmp_path)
    assert "macro AUC" in load_result(tmp_path).summary()[0]

    study.table.loc[study.table.grade == "medium", "grade"] = None
    two_classes = predict(tmp_path, study.build_cohort()).scores.iloc[0]
    assert np.isnan(two_classes.auc_class_medium)
    assert two_classes.auc == pytest.approx(two_classes[["auc_class_high", "auc_class_low"]].mean())


@pytest.mark.parametrize(
    ("target", "message"),
    [("score", "use decode"), ("dx", "Set `positive`"), ("rare", "2 participants in class 'c'")],
)
def test_invalid_classes_raise(study, target, message):
    study.table["rare"] = ["a", "b"] * 23 + ["c", "c"]
    with pytest.raises(InputError, match=message):
        classify(study.build_cohort(), target)


@pytest.mark.usefixtures("fit_one_baseline")
def test_motion_as_the_target_is_not_its_own_nuisance_predictor(study):
    study.table["mean_fd"] = study.table["score"] / 100
    result = decode(study.build_cohort(), "mean_fd", folds=2, max_epochs=1, jobs=1)
    assert "motion_site" not in result.scores["model"].tolist()


def test_predictions_and_errors_are_on_the_scale_of_each_site(study):
    offsets = study.table.city.map({"Lima": 0, "Oslo": 100, "Pune": 300})
    study.table["score"] += offsets
    result = study.run_analysis("score", site="city", holdout="release == 'second'")
    rows = result.predictions.join(study.table.set_index("participant_id").city, "participant_id")
    errors = rows.residual.abs().groupby(rows.model, sort=False).mean()
    np.testing.assert_allclose(result.scores.mae, errors)
    assert errors.max() < 15
    assert f"mean absolute error is {errors['braingnn']:.3g}," in " ".join(result.summary())
    own = rows.query("model == 'braingnn'")
    site_means = own.city.map(study.table.query("release == 'first'").groupby("city").score.mean())
    r2 = 1 - (own.residual**2).sum() / ((own.observed - site_means) ** 2).sum()
    assert result.scores.r2[0] == pytest.approx(r2)
    new = predict(result, study.build_cohort().filter("release == 'second'"))
    np.testing.assert_allclose(new.predictions.predicted, own.predicted, rtol=1e-5)


@pytest.mark.usefixtures("fit_one_baseline")
def test_adjusted_r_is_labelled_semipartial_with_partial_r(study):
    study.table["score"] += 2 * study.table.age
    result = study.run_analysis("score", adjust="I(age)", holdout="release == 'second'")
    rows = result.predictions.query("model == 'braingnn'").merge(study.table, on="participant_id")
    precision = np.linalg.inv(rows[["observed", "predicted", "age"]].cov())
    scores = result.scores.set_index("model")
    expected = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    assert scores.r_partial["braingnn"] == pytest.approx(expected)
    assert np.isnan(scores.r_partial["confounds"])
    assert "held-out semi-partial r " in result.summary()[0]
    assert f"partial r is {expected:.3f}" in " ".join(result.summary())


@pytest.mark.usefixtures("fit_one_baseline")
def test_classes_named_like_interval_bounds_have_distinct_columns(study):
    names = {"medium": "ASD", "low": "ASD_low", "high": "ASD_high"}
    study.table["grade"] = study.table.grade.map(names)
    result = study.run_analysis("grade", holdout="release == 'second'")
    rows, scores = result.predictions.query("model == 'braingnn'"), result.scores.iloc[0]
    for name, column in {"ASD": "ASD", "ASD_low": "ASD_low_", "ASD_high": "ASD_high_"}.items():
        auc = roc_auc_score(rows.label == name, rows[f"probability_{name}"])
        low, value, high = (scores[f"auc_class_{column}{end}"] for end in ("_low", "", "_high"))
        assert low < value == pytest.approx(auc)
        assert value <= high


def test_constant_per_site_changes_no_residual(study):
    study.table["mean_fd"] = study.table.score / 200 + study.table.age / 500
    options = {"site": "city", "holdout": "release == 'second'"}
    expected = study.run_analysis("score", **options)
    study.table["score"] += study.table.city.map({"Lima": 0, "Oslo": 100, "Pune": 300})
    study.table["mean_fd"] += study.table.city.map({"Lima": 0.3, "Oslo": 0, "Pune": 0.1})
    actual = study.run_analysis("score", **options)
    np.testing.assert_allclose(actual.scores.r2, expected.scores.r2, atol=0.05)
    assert actual.scores.set_index("model").r2["motion_site"] > 0.5


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"leave_out": "city"}, "the training mean is"),
        ({"holdout": "release == 'second' and city == 'Oslo'"}, "the training mean of each scan's"),
    ],
)
@pytest.mark.usefixtures("fit_one_baseline")
def test_summary_names_reference_of_r2(study, options, reference):
    result = study.run_analysis("score", site="city", **options)
    assert f"R² against {reference}" in " ".join(result.summary())
