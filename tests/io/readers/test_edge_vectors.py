"""Vectors of edges give the cohort of the matrices from which they were taken."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rdata
from scipy.io import savemat

from connectra import Cohort, InputError, load_cohort
from connectra.cli import run_command
from connectra.data.limits import check_shape
from connectra.io.readers import edge_text

NAMES = ["Insula_L", "Insula_R", "V1 left", "Pre-SMA", "Area 9.46", "Thalamus", "ACC", "Net_1_L"]
IDS = [f"{1000 + 7 * i}" for i in range(12)]
TABLE = pd.DataFrame({"participant_id": IDS, "age": range(20, 32)})
ENTRIES = {"lower-by-row": np.tril_indices(8, -1), "upper-by-row": np.triu_indices(8, 1)}


def simulate_correlations(strength=1.0, size=8):
    rng = np.random.default_rng(0)
    mixing = np.eye(size) + strength * rng.normal(size=(size, size))
    return np.array([np.corrcoef(mixing @ rng.normal(size=(size, 90))) for _ in IDS])


MATRICES = simulate_correlations()


def assert_loads(data, expected=MATRICES, table=TABLE, **options):
    cohort = load_cohort(data, table, jobs=1, **options)
    np.testing.assert_allclose(cohort.correlations, expected, atol=2e-6)
    return cohort


def build_frame(vectors, columns=None, id="participant_id"):
    """Return a table in reverse order, so that only its IDs give the right join."""
    return pd.DataFrame(vectors, pd.Index(map(int, IDS), name=id), columns).iloc[::-1]


def write_each(write):
    return lambda vectors: [write(id, v) for id, v in zip(IDS, vectors, strict=True)]


NUMBERED = [f"edge_{k}" for k in range(28)]
WRITERS = {
    "data": write_each(lambda id, v: np.savetxt(f"data/{id}_25750_2_0.txt", [v], delimiter="  ")),
    "data/*.txt": write_each(lambda id, v: np.savetxt(f"data/{id}.txt", v)),
    "data/*.npy": write_each(lambda id, v: np.save(f"data/sub-{id}", v)),
    "a.npy": lambda x: np.save("a", x),
    "ids.npy": lambda x: np.save("ids", build_frame(x).reset_index().sample(frac=1)),
    "a.npz": lambda x: np.savez("a", fc=x[::-1], subjects=IDS[::-1]),
    "transposed.mat": lambda x: savemat("transposed.mat", {"all_edges": x.T}),
    "a.txt": lambda x: np.savetxt("a.txt", x),
    "bare.csv": lambda x: build_frame(x).to_csv("bare.csv", header=False),
    "eid.csv": lambda x: build_frame(x, id="eid").to_csv("eid.csv"),
    "sorted.tsv": lambda x: (
        build_frame(x, NUMBERED).sort_index(axis=1).assign(site="A").to_csv("sorted.tsv", sep="\t")
    ),
    "text.csv": lambda x: (
        build_frame(x, NUMBERED, "Person").rename("p{}".format).assign(sex="F").to_csv("text.csv")
    ),
    "a.parquet": lambda x: build_frame(x, NUMBERED).to_parquet("a.parquet"),
    "index.parquet": lambda x: build_frame(x, id=None).to_parquet("index.parquet"),
    "nested.parquet": lambda x: TABLE.assign(fc=list(x)).iloc[::-1].to_parquet("nested.parquet"),
}


@pytest.mark.parametrize(("data", "order"), list(zip(WRITERS, itertools.cycle(ENTRIES))))
def test_order_and_kind_follow_from_the_values(data_directory, data, order):
    vectors = MATRICES[:, *ENTRIES[order]]
    WRITERS[data](np.arctanh(vectors) if order == "upper-by-row" else vectors)
    assert order in " ".join(assert_loads(data).notes)


@pytest.mark.parametrize("triangle", [np.tril_indices, np.triu_indices])
@pytest.mark.parametrize("diagonal", [1, 2**-0.5, 0, np.inf, np.nan, "variance"])
def test_stored_diagonal_is_no_edge(data_directory, triangle, diagonal):
    matrices = np.arctanh(MATRICES - np.eye(8)) if diagonal == np.inf else MATRICES.copy()
    if diagonal == "variance":
        matrices *= np.outer(np.arange(1, 9), np.arange(1, 9))
    else:
        matrices[:, range(8), range(8)] = diagonal
    np.save("edges", matrices[:, *triangle(8)])
    if diagonal == 0 or diagonal is np.nan:  # as ambiguous as in a square matrix
        with pytest.raises(InputError, match=r"diagonal is zero or missing.*`kind=correlation`"):
            load_cohort("edges.npy", TABLE)
        assert_loads("edges.npy", kind="correlation")
    else:
        assert_loads("edges.npy")


@pytest.mark.parametrize("scale", [1, np.outer(np.arange(1, 9), np.arange(1, 9))])
def test_vectors_of_nilearn(data_directory, scale):
    from nilearn.connectome import sym_matrix_to_vec

    np.save("edges", sym_matrix_to_vec(scale * MATRICES))
    assert_loads("edges.npy")


@pytest.mark.parametrize("order", ENTRIES)
@pytest.mark.parametrize("data", ["a.npy", "data", "eid.csv"])
def test_weak_edges_need_the_option(data_directory, data, order):
    matrices = simulate_correlations(0.02)
    WRITERS[data](matrices[:, *ENTRIES[order]])
    with pytest.raises(InputError, match=f"`edge_order={order}`"):
        load_cohort(data, TABLE)
    assert_loads(data, matrices, edge_order=order)


def test_small_fisher_z_values_that_are_no_correlations_need_the_kind(data_directory):
    matrices = np.tile(np.eye(8), (12, 1, 1))
    matrices[:, 0, 1:3] = matrices[:, 1:3, 0] = np.linspace(0.6, 0.65, 12)[:, None]
    matrices += np.where(matrices, 0, 0.02 * MATRICES)
    np.save("a", np.arctanh(matrices[:, *ENTRIES["lower-by-row"]]))
    with pytest.raises(InputError, match="`kind=fisher-z`"):
        load_cohort("a.npy", TABLE, edge_order="lower-by-row")
    assert_loads("a.npy", matrices, edge_order="lower-by-row", kind="fisher-z")


def test_refuted_order_and_rescaled_values_are_errors(data_directory, capsys):
    vectors = MATRICES[:, *ENTRIES["upper-by-row"]]
    np.save("a", vectors)
    assert run_command(["inspect", "a.npy", "--edge-order", "lower-by-row"]) == 2
    assert "upper-by-row" in capsys.readouterr().err
    WRITERS["data"](10 * np.arctanh(vectors))
    with pytest.raises(InputError, match=r"25750_2_0.txt.*rescaled z statistics"):
        load_cohort("data", TABLE)


TEMPLATES = ["{}-{}", "{}_{}", "{}__{}", "{} to {}", "{}.{}", "('{}', '{}')", "fc_{}_vs_{}_r"]


@pytest.mark.parametrize(
    ("template", "order"),
    [*(("{}_{}", order) for order in ENTRIES), *((template, "shuffled") for template in TEMPLATES)],
)
def test_named_pairs_in_any_order(data_directory, template, order):
    matrices, rng = simulate_correlations(0.02), np.random.default_rng(0)
    pairs = np.array(ENTRIES.get(order, ENTRIES["lower-by-row"])).T
    pairs = rng.permuted(rng.permutation(pairs), axis=1) if order == "shuffled" else pairs
    headings = [template.format(NAMES[i], NAMES[j]) for i, j in pairs]
    frame = build_frame(matrices[:, *pairs.T], headings).assign(scan_site="A", mean_fd=0.1)
    frame.to_csv("edges.csv")
    cohort = load_cohort("edges.csv", TABLE)
    indices = [NAMES.index(name) for name in cohort.regions]
    assert indices == list(range(8)) or order == "shuffled"
    np.testing.assert_allclose(cohort.correlations, matrices[:, indices][..., indices], atol=1e-6)


@pytest.mark.parametrize("template", ["{}_{}", "X{}.{}", "ROI{}-ROI{}"])
def test_numbered_pairs_of_a_full_matrix(data_directory, template):
    matrices = simulate_correlations(size=11)
    headings = [template.format(i, j) for i in range(1, 12) for j in range(1, 12)]
    build_frame(matrices.reshape(12, -1), headings).sort_index(axis=1).to_csv("edges.csv")
    assert_loads("edges.csv", matrices)


def test_missing_pair_is_named(data_directory):
    headings = [f"{NAMES[i]}|{NAMES[j]}" for i, j in zip(*ENTRIES["upper-by-row"], strict=True)]
    build_frame(MATRICES[:, *ENTRIES["upper-by-row"]], headings).iloc[:, 1:].to_csv("edges.csv")
    with pytest.raises(InputError, match=r"edges.csv lacks 1 .* Insula_. and Insula_."):
        load_cohort("edges.csv", TABLE)


def test_repeated_ids_take_their_sessions(data_directory):
    table = pd.DataFrame({"participant_id": IDS[:6] * 2, "session": ["pre"] * 6 + ["post"] * 6})
    vectors = pd.DataFrame(MATRICES[:, *ENTRIES["lower-by-row"]], columns=NUMBERED)
    pd.concat([table, vectors], axis=1).iloc[::-1].to_csv("edges.csv", index=False)
    assert_loads("edges.csv", table=table)


@pytest.mark.parametrize("data", ["a.txt", "bare.csv", "eid.csv", "sorted.tsv"])
def test_large_text_is_read_in_blocks(data_directory, monkeypatch, data):
    monkeypatch.setattr(edge_text, "MIN_STREAMED_BYTES", 0)
    monkeypatch.setattr(edge_text, "_BLOCK_VALUE_COUNT", 150)
    monkeypatch.setattr("connectra.data.limits.MAX_TEXT_BYTES", 0)
    WRITERS[data](MATRICES[:, *ENTRIES["lower-by-row"]])
    Path(f"{data}.gz").write_bytes(gzip.compress(Path(data).read_bytes()))
    assert_loads(data)
    assert_loads(f"{data}.gz")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.rds"])
@pytest.mark.parametrize("first_id", [1, 50001])
def test_integer_row_labels_that_match_the_table_are_ids(data_directory, name, first_id):
    ids = np.arange(len(IDS)) + first_id
    frame = pd.DataFrame(MATRICES[:, *ENTRIES["lower-by-row"]], ids, NUMBERED).iloc[::-1]
    frame.to_csv("a.csv")
    frame.to_parquet("a.parquet")
    rdata.write_rds("a.rds", frame)
    assert_loads(name, table=TABLE.assign(participant_id=ids))


def test_own_ids_precede_those_of_another_data_frame_in_a_workspace(data_directory):
    frame = build_frame(MATRICES[:, *ENTRIES["lower-by-row"]], NUMBERED, id=None)
    for edges in (frame, frame.reset_index().to_numpy()):
        rdata.write_rda("a.rda", {"fc": edges, "pheno": TABLE.astype(int)})
        assert_loads("a.rda")


def test_row_numbers_of_a_filtered_frame_are_not_ids(data_directory):
    frame = pd.DataFrame(MATRICES[:, *ENTRIES["lower-by-row"]], 2 * np.arange(1, 13), NUMBERED)
    frame.to_parquet("a.parquet")
    rdata.write_rds("a.rds", frame)
    assert_loads("a.parquet")
    assert_loads("a.rds")


def test_tables_of_correlations_and_of_fisher_z_are_not_mixed(data_directory):
    matrices = np.vstack([MATRICES, MATRICES[:, ::-1, ::-1]])
    vectors, ids = matrices[:, *ENTRIES["lower-by-row"]], np.arange(5000, 5024)
    table, paths = pd.DataFrame({"participant_id": ids}), ["a.npz", "b.npz"]
    np.savez("a", fc=vectors[:12], ids=ids[:12])
    np.savez("b", fc=np.arctanh(vectors[12:]), ids=ids[12:])
    with pytest.raises(InputError, match=r"exceeds 1 in row 1 of a\.npz.* b\.npz"):
        load_cohort(paths, table)
    np.savez("both", fc=np.vstack([np.arctanh(vectors[:12]), vectors[12:]]), ids=ids)
    with pytest.raises(InputError, match=r"exceeds 1 in row 1\d of both\.npz"):
        load_cohort("both.npz", table)
    np.savez("a", fc=np.arctanh(vectors[:12]), ids=ids[:12])
    assert_loads(paths, matrices, table)


PAIRS = [f"{NAMES[i]}|{NAMES[j]}" for i, j in zip(*ENTRIES["upper-by-row"], strict=True)]
WEAK = simulate_correlations(0.1)


@pytest.mark.parametrize("matrices", [MATRICES, WEAK])
@pytest.mark.parametrize("labels", [PAIRS, range(28)])
@pytest.mark.parametrize("measures", ["rz", "zr", "pr", "zp", "pzr"])
def test_correlations_or_fisher_z_are_selected_among_measures(
    data_directory, matrices, labels, measures
):
    r = matrices[:, *ENTRIES["upper-by-row"]]
    values = {"r": r, "z": np.arctanh(r), "p": 1 - np.abs(r)}
    vectors = np.stack([values[name] for name in measures], axis=2).reshape(12, -1)
    headings = [f"{name}:{label}" for label in labels for name in measures]
    build_frame(vectors, headings).to_csv("a.csv")
    assert_loads("a.csv", matrices, edge_order="upper-by-row")


def test_unlabelled_fisher_z_copies_are_dropped_and_other_sets_are_errors(data_directory):
    r = MATRICES[:, *ENTRIES["upper-by-row"]]
    for vectors in (np.hstack([r, np.arctanh(r)]), np.dstack([np.arctanh(r), r]).reshape(12, -1)):
        np.save("a", vectors)
        assert_loads("a.npy")
    headings = [f"{pair}_{task}" for task in ("rest", "movie") for pair in PAIRS]
    build_frame(np.hstack([r, r[::-1]]), headings).to_csv("a.csv")
    with pytest.raises(InputError, match=r"several columns for each pair.*_rest"):
        load_cohort("a.csv", TABLE)


def test_labels_identify_small_fisher_z_values(data_directory):
    z = np.arctanh(WEAK[:, *ENTRIES["upper-by-row"]])
    assert np.abs(z).max() < 1
    np.savez("a", fisherZ=z)
    assert_loads("a.npz", WEAK, edge_order="upper-by-row")
    build_frame(z, PAIRS).to_csv("fc_z.csv")
    with pytest.raises(InputError, match=r"file name suggests.*`kind=fisher-z`"):
        load_cohort("fc_z.csv", TABLE)
    assert_loads("fc_z.csv", WEAK, kind="fisher-z")


@pytest.mark.parametrize(
    ("size", "step", "offset"),
    [(8, 2, 1), (40, 60, 1), (8, 60, 0)],
    ids=["half", "one", "diagonal"],
)
def test_correlations_between_fisher_z_vectors_are_an_error(data_directory, size, step, offset):
    rng = np.random.default_rng(0)
    series = rng.normal(size=(60, 60, size)) + rng.normal(size=(60, 60, 1))
    series[..., 0] += 2 * series[..., 1]
    matrices = np.array([np.corrcoef(scan.T) for scan in series])
    entries, options = np.triu_indices(size, offset), {"edge_order": "upper-by-row", "table": None}
    vectors = np.arctanh(matrices * (1 - np.eye(size)))[:, *entries]
    np.save("a", vectors)
    assert_loads("a.npy", matrices, **options)
    vectors[1::step] = matrices[1::step, *entries]
    np.save("a", vectors)
    with pytest.raises(InputError, match="mixed with Fisher z"):
        load_cohort("a.npy", edge_order="upper-by-row")


@pytest.mark.parametrize("layout", ["series", "headless", "measures"])
def test_file_per_scan_with_a_row_per_pair(data_directory, layout):
    for name, r in zip(IDS, MATRICES[:, *ENTRIES["upper-by-row"]], strict=True):
        rows = pd.DataFrame({"p": 1 - abs(r), "r": r}, PAIRS)
        rows = rows if layout == "measures" else pd.Series(r, PAIRS)
        rows.to_csv(f"data/{name}.csv", header=layout != "headless")
    assert assert_loads("data").regions == NAMES


def test_vectors_in_memory_get_a_remedy_that_works(data_directory):
    vectors = [pd.Series(r, PAIRS) for r in MATRICES[:, *ENTRIES["upper-by-row"]]]
    with pytest.raises(InputError, match=r"DataFrame\(vectors\).to_csv\(path, index=False\)"):
        Cohort(networks=vectors)
    pd.DataFrame(vectors).to_csv("a.csv", index=False)
    assert_loads("a.csv")


def test_last_column_of_text_ids_under_any_heading(data_directory):
    names = [f"p{name}" for name in IDS]
    frame = pd.DataFrame(MATRICES[:, *ENTRIES["lower-by-row"]], columns=NUMBERED).assign(name=names)
    frame.iloc[::-1].to_csv("a.csv", index=False)
    frame.iloc[::-1].to_parquet("a.parquet", index=False)
    for path in ("a.csv", "a.parquet"):
        assert_loads(path, table=TABLE.assign(participant_id=names))


@pytest.mark.parametrize("heading", ["eventname", "wave"])
@pytest.mark.parametrize("ids", [IDS[:6] * 2, IDS])
def test_session_selects_rows_of_a_table_of_edges(data_directory, heading, ids):
    events = ["baseline_year_1_arm_1"] * 6 + ["2_year_follow_up_y_arm_1"] * 6
    table = pd.DataFrame({"participant_id": ids, heading: events})
    vectors = pd.DataFrame(MATRICES[:, *ENTRIES["upper-by-row"]], columns=PAIRS)
    pd.concat([table, vectors], axis=1).iloc[::-1].to_csv("a.csv", index=False)
    cohort = assert_loads("a.csv", MATRICES[6:], table, session=events[-1])
    assert set(cohort.participants[heading]) == {events[-1]}
    with pytest.raises(InputError, match=r"'week_4'.*baselineyear1arm1"):
        load_cohort("a.csv", table, session="week_4")


def test_series_with_an_id_column_keeps_every_region(data_directory):
    columns = [*NUMBERED[:6], "Amygdala"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 7)), ["a"] * 50, columns)
    frame.rename_axis("subject").to_csv("series.csv")
    frame.rename_axis("subject").to_parquet("series.parquet")
    for name in ("series.csv", "series.parquet"):
        assert list(load_cohort(name).regions) == columns


def test_regions_numbered_within_networks_are_not_pairs(data_directory):
    columns = [f"Net{network}_{region}" for network in range(1, 6) for region in range(1, 4)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 15)), columns=columns)
    frame.to_csv("series.csv", index=False)
    frame.to_parquet("series.parquet")
    for name in ("series.csv", "series.parquet"):
        assert list(load_cohort(name).regions) == columns


def test_edge_count_is_not_taken_for_a_region_count(monkeypatch):
    monkeypatch.setattr("connectra.data.limits.check_memory", lambda *_: None)
    check_shape((10_000, 333 * 332 // 2 + 1), "edges")


@pytest.mark.parametrize("scale", [0.1, 0.3, 50])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_series_of_triangular_width_stay_series(data_directory, scale, offset):
    series = scale * np.random.default_rng(0).normal(offset, size=(3, 55, 10))
    for index, scan in enumerate(series):
        np.save(data_directory / f"s{index}", scan)
    assert [scan.shape for scan in load_cohort(data_directory).series] == [(55, 10)] * 3
