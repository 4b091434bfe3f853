import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from connectra import Cohort, InputError, from_fisher, load_cohort, predict, regress, to_fisher
from connectra._utils.parallel import Runner
from connectra.connectome.fisher import extract_lower_triangle
from connectra.data.exclusions import ExclusionCode
from connectra.results.schema.contrasts import ContrastSpec
from connectra.workflows.regression import analysis

QUICK = {"permutations": 0, "bootstraps": 0, "flips": 499}
TRAITS = "ReadEng + PicVocab + Precuneus + Postcentral + Cuneus + Posteriorcingulate + Temporalpole"


@pytest.fixture(scope="module")
def cohort():
    """Age raises edge 3-1, patients have a lower edge 5-2, and site moves every edge."""
    rng = np.random.default_rng(0)
    participants = pd.DataFrame(
        {
            "participant_id": [f"s{i}" for i in range(160)],
            "age": rng.uniform(20, 70, 160),
            "height": rng.normal(170, 9, 160),
            "group": rng.choice(["control", "patient", "sibling"], 160),
            "site": rng.choice(["north", "south"], 160),
        }
    )
    edges = rng.normal(0.1, 0.05, (160, 15)) + 0.05 * (participants[["site"]] == "south").to_numpy()
    edges[:, 1] += 0.004 * participants["age"]
    edges[:, 7] -= 0.15 * (participants["group"] == "patient")
    return Cohort(networks=from_fisher(edges), participants=participants)


@pytest.fixture(scope="module")
def result(cohort):
    return regress(
        cohort, "age + group + height", "site", permutations=30, bootstraps=30, flips=999
    )


def test_planted_terms_and_edges_are_detected(result):
    terms = result.covariates.set_index("term")
    assert (terms["p"] < 0.05).tolist() == (terms["p_paper"] < 0.05).tolist()
    assert terms["edges_selected"].to_dict() == {"age": 1, "group": 1, "height": 0}
    planted = [["age", "3", "1"], ["group[T.patient]", "5", "2"]]
    for condition in ("coef != 0", "stable", "p_fwer < 0.05"):
        assert result.edges.query(condition).iloc[:, :3].to_numpy().tolist() == planted


def test_contrasts_are_stored_as_data_and_as_text(cohort, result):
    specs, ages = result.findings.contrast_specs, cohort.participants["age"]
    assert specs["group[T.patient]"] == ContrastSpec("levels", "group", "control", "patient")
    assert result.findings.contrasts["group[T.patient]"] == "patient minus control"
    assert [specs["age"].low, specs["age"].high] == pytest.approx(list(ages.quantile([0.1, 0.9])))


def test_estimates_are_least_squares(cohort, result):
    participants = cohort.participants
    design = pd.get_dummies(
        participants[["age", "height", "group", "site"]], drop_first=True, dtype=float
    )
    expected = np.linalg.lstsq(design.assign(one=1.0), to_fisher(cohort.networks))[0]
    np.testing.assert_allclose(result.edges["estimate"], expected[[0, 2, 3, 1]].ravel(), atol=1e-6)


def test_delta_r_sparse_is_the_difference_of_two_predicted_connectomes(cohort):
    result = regress(cohort, "age", "site", **QUICK)
    ages = pd.DataFrame({"age": cohort.participants["age"].quantile([0.1, 0.9])})
    low, high = predict(result, ages).arrays["networks"]["correlation"]
    assert result.edges["delta_r_sparse"][1] > 0.1
    np.testing.assert_allclose(
        result.edges["delta_r_sparse"], extract_lower_triangle(high - low), atol=1e-9
    )


def test_spline_is_one_term_with_one_contrast(cohort):
    result = regress(cohort, "bs(age, df=4)", "site", method="slope", refit=True, **QUICK)
    assert result.covariates["p"].item() < 0.05
    change = result.edges.query("region_a == '3' and region_b == '1'")["delta_z"]
    np.testing.assert_allclose(change, [0.004 * 40] * 4, rtol=0.25)
    (spec,) = set(result.findings.contrast_specs.values())
    assert (spec.kind, spec.variable) == ("curve", "age")
    assert (spec.low, spec.high) == pytest.approx((25, 65), abs=3)


def test_reference_level_reverses_the_sign(cohort):
    edges = regress(cohort, "group", reference={"group": "patient"}, **QUICK).edges
    assert edges.query("term == 'group[T.control]'")["estimate"][7] == pytest.approx(0.15, abs=0.04)


def test_skipped_steps_leave_their_columns_missing(cohort):
    result = regress(cohort, "age", **QUICK)
    assert result.covariates["p_paper"].isna().all()
    assert result.covariates["p"].notna().all()
    assert result.edges[["stability", "stable"]].isna().all(axis=None)


@pytest.mark.parametrize("method", ["mssl", "slope", "lasso"])
def test_result_is_invariant_to_jobs(cohort, method):
    options = {"method": method, "permutations": 8, "bootstraps": 8, "flips": 1999}
    one, three = (regress(cohort, "height", jobs=jobs, **options) for jobs in (1, 3))
    for name, table in one.tables.items():
        pd.testing.assert_frame_equal(three.tables[name], table, check_exact=True)


def test_missing_covariate_excludes_the_subject(cohort):
    participants = cohort.participants.copy()
    participants.loc[5, "age"] = -9999
    result = regress(Cohort(networks=cohort.networks, participants=participants), "age", **QUICK)
    assert result.exclusions.to_numpy().tolist() == [
        ["subject", "s5", ExclusionCode.MISSING_VALUE, "age is missing"]
    ]


def test_predictions_follow_the_saved_design(cohort, result, tmp_path):
    result.model.write(tmp_path / "model")
    predicted = predict(tmp_path, cohort.participants).arrays["networks"]["fisher"]
    residuals = to_fisher(cohort.networks) - predicted
    np.testing.assert_allclose(residuals.mean(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(residuals.std(axis=0), 0.05, rtol=0.2)
    with pytest.raises(InputError, match="no column 'age'"):
        predict(tmp_path, cohort.participants.drop(columns="age"))


def test_memory_is_checked_before_computation(cohort, monkeypatch):
    monkeypatch.setattr("connectra._utils.memory.get_memory_limit", lambda: 0)
    monkeypatch.delattr(analysis, "compute_shrunk_fisher_edges")
    with pytest.raises(InputError, match="`method=slope`"):
        regress(cohort, "age")


REGRESS_SCRIPT = """
import sys
import numpy as np, pandas as pd
from connectra import Cohort, load_cohort, regress

rng = np.random.default_rng(0)
table = pd.DataFrame({"age": rng.normal(size=30)})
cohort = Cohort(series=list(rng.normal(size=(30, 50, 4))), participants=table)
regress(cohort, "age", permutations=2, bootstraps=2, flips=19, jobs=1).summary()
print(sorted({"torch", "formulaic"} & set(sys.modules)))
"""


def test_regress_imports_no_unused_library():
    output = subprocess.check_output([sys.executable, "-c", REGRESS_SCRIPT], text=True)
    assert output.strip() == "[]"


def copy_in_band(shared):
    """Return arrays backed by `bytes`: they appear writeable, but setting that flag fails."""
    return pickle.loads(pickle.dumps(shared, protocol=4))


def copy_as_read_only(shared):
    buffers = []
    payload = pickle.dumps(shared, protocol=5, buffer_callback=buffers.append)
    return pickle.loads(payload, buffers=[bytes(buffer.raw()) for buffer in buffers])


@pytest.mark.parametrize("method", ["mssl", "slope", "lasso"])
def test_tasks_accept_arrays_as_cluster_workers_receive_them(cohort, method, monkeypatch):
    noise = np.random.default_rng(0).normal(0, 0.01, (len(cohort), 300))
    edges = lfilter([1], [1, -0.9], noise)  # each edge depends on the previous one
    dependent = Cohort(networks=from_fisher(edges), participants=cohort.participants)
    options = {"method": method, "permutations": 2, "bootstraps": 1, "flips": 19, "jobs": 1}
    expected = regress(dependent, "group", "site", **options)
    if method == "mssl":  # NumPy copies an unpickled array of up to 1,000 bytes
        assert expected.edge_pairs["stability"].sum() > 250
    stream = Runner.stream
    for copy in (copy_in_band, copy_as_read_only):

        def stream_copy(self, task, shared, items, label, copy=copy):
            return stream(self, task, copy(shared), items, label=label)

        monkeypatch.setattr(Runner, "stream", stream_copy)
        actual = regress(dependent, "group", "site", **options)
        for name, table in expected.tables.items():
            pd.testing.assert_frame_equal(actual.tables[name], table)


@pytest.mark.parametrize(
    ("name", "count"), [("flips", 9), ("flips", -1), ("flips", 10**12), ("bootstraps", 10**12)]
)
def test_unusable_resample_count_raises_input_error(cohort, name, count):
    with pytest.raises(InputError, match=f"`{name}` .*(is|got) {count:,}") as error:
        regress(cohort, "age", **{name: count})
    assert error.value.parameters == (name,)


def test_regress_reproduces_the_paper_on_hcp(shared_data):
    directory = shared_data / "hcp"
    cohort = load_cohort(directory / "networks.npy", directory / "participants.tsv")
    result = regress(cohort, TRAITS, bootstraps=0, flips=999)
    paper = result.covariates.set_index("term")["p_paper"]
    flagged = ["ReadEng", "Precuneus", "Postcentral"]
    assert (paper[flagged] < 0.005).all()
    assert (paper.drop(flagged) > 0.5).all()
    reference = np.load(directory / "reference.npz")["coef"]
    np.testing.assert_array_equal(np.sign(result.edges["coef"]), np.sign(reference).ravel())
