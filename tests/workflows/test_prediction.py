import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from connectra import BrainGNN, Cohort, InputError, classify, predict
from connectra.cli import run_command
from connectra.simulate.cohorts import planted_cohort

NAMES = list("ABCDEFGH")
PLANTED = planted_cohort(n_subjects=40, n_regions=8, length=60, planted=3, strength=0.9)
TABLE = pd.DataFrame(
    {
        "participant_id": [f"s{i:02}" for i in range(40)],
        "dx": np.array(["control", "patient"])[PLANTED.labels],
        "age": np.linspace(20, 60, 40),
    }
)
FRAMES = [pd.DataFrame(scan, columns=NAMES) for scan in PLANTED.series]
NEW = slice(30, None)


def fit_classifier(cohort, **options):
    return classify(cohort, "dx", "patient", folds=2, max_epochs=1, **options)


@pytest.fixture(scope="module")
def result():
    return fit_classifier(Cohort(FRAMES[:30], None, TABLE[:30]), adjust="I(age)")


@pytest.fixture(scope="module")
def model_directory(result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model_directory")
    result.model.write(directory / "model")
    (directory / "new").mkdir()
    for name, frame in zip(TABLE.participant_id[NEW], FRAMES[NEW], strict=True):
        frame[NAMES[::-1]].to_csv(directory / "new" / f"{name}.tsv", sep="\t", index=False)
    TABLE[NEW].drop(columns="dx").to_csv(directory / "new.tsv", sep="\t", index=False)
    return directory


@pytest.fixture(scope="module")
def expected():
    estimator = BrainGNN(max_epochs=1).fit(
        PLANTED.series[:30], TABLE.dx[:30], confounds=TABLE.age[:30]
    )
    return estimator.predict_proba(PLANTED.series[NEW], TABLE.age[NEW])[:, 1]


def build_arguments(model, model_directory, output):
    arguments = [
        "predict",
        model,
        model_directory / "new",
        "--participants",
        model_directory / "new.tsv",
        "-o",
        output,
    ]
    return [str(value) for value in arguments]


def test_new_process_matches_estimator_fitted_to_all_scans(model_directory, expected, tmp_path):
    program = [sys.executable, "-m", "connectra"]
    subprocess.run(
        [*program, *build_arguments(model_directory, model_directory, tmp_path)],
        check=True,
        capture_output=True,
    )
    actual = pd.read_csv(tmp_path / "predictions.tsv", sep="\t")
    assert actual.participant_id.tolist() == TABLE.participant_id[NEW].tolist()
    np.testing.assert_allclose(actual.probability, expected, atol=1e-4)
    is_positive = expected > PLANTED.labels[:30].mean()
    assert actual.predicted.tolist() == np.where(is_positive, "patient", "control").tolist()


def test_prediction_is_invariant_to_batch_and_extra_region(result, expected):
    frame = FRAMES[30].assign(Z=np.sin(np.arange(60)))
    actual = predict(result, Cohort([frame], None, TABLE[30:31]))
    np.testing.assert_allclose(actual.predictions.probability, expected[:1], atol=1e-4)


def test_scan_with_constant_region_is_excluded(result, expected):
    actual = predict(result, Cohort([FRAMES[30].assign(C=0), FRAMES[31]], None, TABLE[30:32]))
    assert actual.exclusions.name.tolist() == ["s30"]
    np.testing.assert_allclose(actual.predictions.probability, expected[1:2], atol=1e-4)


@pytest.mark.parametrize(
    "names", [list("ABCDEFGZ"), list("ABCDEFG"), list("ABCDEFGHIJKLMNOP"), list(range(8))]
)
def test_different_atlas_raises(result, names):
    frames = [
        pd.DataFrame(x, columns=names) for x in np.random.default_rng(0).random((2, 40, len(names)))
    ]
    with pytest.raises(InputError, match="model's atlas"):
        predict(result, Cohort(frames, None, TABLE[:2]))


def test_unnamed_regions_match_by_index_and_count():
    matrices = np.array([np.corrcoef(scan.T) for scan in PLANTED.series])
    invalid = matrices.copy()
    invalid[:, -1], invalid[:, :, -1] = np.nan, np.nan
    result = fit_classifier(Cohort(None, invalid[:30], TABLE[:30]))
    singular = np.corrcoef(PLANTED.series[0, :4].T)
    batch_predictions = predict(result, Cohort(None, [*matrices[NEW], singular])).predictions
    invalid_predictions = predict(result, Cohort(None, invalid[NEW])).predictions
    np.testing.assert_allclose(
        batch_predictions.probability[:-1], invalid_predictions.probability, atol=1e-5
    )
    for other in (matrices[:2, :7, :7], [np.corrcoef(np.random.default_rng(0).random((9, 30)))]):
        with pytest.raises(InputError, match="model's atlas has 8"):
            predict(result, Cohort(None, other))
    with pytest.raises(InputError, match="fitted to matrices"):
        predict(result, Cohort(PLANTED.series[NEW]))


def test_adjusted_model_requires_covariates(result):
    with pytest.raises(InputError, match=r"adjusted for I\(age\).*`participants`"):
        predict(result, Cohort(FRAMES[NEW]))


def replace_key(key, value):
    return lambda data: json.dumps(json.loads(data) | {key: value}).encode()


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.safetensors", lambda data: data[:-9]),
        ("model.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
        ("model.json", lambda data: data[:99]),
        ("model.json", replace_key("kind", "other")),
        ("model.json", replace_key("atlases", [{"regions": NAMES[:5], "atlas": NAMES}])),
        ("model.json", replace_key("atlases", None)),
        ("model.json", replace_key("network", {})),
        ("model.json", replace_key("recipe", [{"age": 3}])),
    ],
)
def test_corrupt_model_is_reported(model_directory, file, damage, tmp_path, capsys):
    model = shutil.copytree(model_directory / "model", tmp_path / "model")
    (model / file).write_bytes(damage((model / file).read_bytes()))
    assert run_command(build_arguments(model, model_directory, tmp_path / "out")) == 2
    assert "corrupt" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_classifier_requires_data_argument(model_directory, tmp_path, capsys):
    assert run_command(["predict", str(model_directory), "-o", str(tmp_path)]) == 2
    assert "Pass them as DATA" in capsys.readouterr().err


def test_decision_threshold_is_training_prevalence():
    rows = np.r_[np.flatnonzero(PLANTED.labels == 0), np.flatnonzero(PLANTED.labels)[:6]]
    noise = np.random.default_rng(0).standard_normal((66, 60, 8))
    actual = predict(fit_classifier(Cohort(noise[:26], None, TABLE.iloc[rows])), Cohort(noise[26:]))
    probability = actual.predictions.probability
    assert probability.between(6 / 26, 0.5).any()
    assert (probability < 6 / 26).any()
    assert actual.findings.threshold == pytest.approx(6 / 26)
    assert ((actual.predictions.predicted == "patient") == (probability > 6 / 26)).all()


def test_model_names_regions_without_regions_option():
    result = fit_classifier(Cohort(PLANTED.series[:30], None, TABLE[:30], regions=NAMES))
    expected = predict(result, Cohort(PLANTED.series[NEW], regions=NAMES))
    actual = predict(result, Cohort(PLANTED.series[NEW]))
    assert actual.regions.region.tolist() == NAMES
    pd.testing.assert_frame_equal(actual.predictions, expected.predictions)
