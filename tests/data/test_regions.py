import re

import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, InputError
from connectra.data.regions import name_regions
from connectra.io.tables.atlases import read_atlas

NAMES = ["a", "b", "c", "d"]


@pytest.fixture
def frames():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(4, 4)) + 2 * np.eye(4)
    return [pd.DataFrame(rng.normal(size=(40, 4)) @ mixing, columns=NAMES) for _ in range(12)]


@pytest.mark.parametrize("given", ["series", "networks"])
def test_columns_are_aligned_by_name(frames, given):
    def build_cohort(scans):
        return Cohort(**{given: [scan if given == "series" else scan.corr() for scan in scans]})

    shuffled = [frames[0][["d", "a", "c", "b"]], *frames[1:]]
    assert build_cohort(shuffled).regions == NAMES
    np.testing.assert_allclose(build_cohort(shuffled).networks, build_cohort(frames).networks)
    lacking = build_cohort([frames[0].drop(columns="b"), *frames[1:]])
    assert lacking.exclusions["reason"].tolist() == ["constant or missing in region b"]
    extra = build_cohort([frames[0].assign(e=np.sin(np.arange(40))), *frames[1:]])
    assert extra.regions == NAMES
    assert extra.exclusions["name"].tolist() == ["e"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scan: scan.add_prefix("x"), "with 0 in common"),
        (lambda scan: scan.to_numpy()[:, :3], "has 3 regions where the rest have 4"),
        (lambda scan: scan.set_axis(["a", "b", "b", "d"], axis=1), "several columns named b"),
    ],
)
def test_align_scans_names_the_mismatched_scan(frames, change, message):
    frames[6] = change(frames[6])
    with pytest.raises(InputError, match=f"series 7 .*{message}"):
        Cohort(frames)


def test_default_header_cannot_identify_a_missing_column(frames):
    counted = [pd.DataFrame(scan.to_numpy()) for scan in frames]
    assert Cohort(counted).regions == ["1", "2", "3", "4"]
    with pytest.raises(InputError, match="series 12 has 3 regions"):
        Cohort([*counted[:11], counted[11].iloc[:, :3]])


def test_atlas_is_matched_to_a_header_by_name(frames):
    atlas = pd.DataFrame({"region": ["D", "c", "unused", "b", "a"], "x": [4, 3, 0, 2, 1]})
    assert Cohort(frames, regions=atlas).atlas["x"].tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match="include a, which are not among the 4"):
        Cohort(frames, regions=atlas[:4])


@pytest.mark.parametrize("separator", [".", " ", "-", ""])
def test_header_is_matched_ignoring_case_and_punctuation(separator):
    atlas = read_atlas("aal")
    expected = sorted(atlas["region"])
    header = [re.sub(r"(?<!\d)_|_(?!\d)", separator, name.upper()) for name in expected]
    assert name_regions(header, 116, atlas)["region"].tolist() == expected


def test_header_that_matches_no_name_is_not_overwritten(frames):
    with pytest.raises(InputError, match=r"include a, b, c.*\(w, x, y") as raised:
        Cohort(frames, regions=list("wxyz"))
    assert raised.value.parameters == ("regions",)


@pytest.mark.parametrize("header", [["ROI_1", "ROI_2"], ["roi0", "roi1"], ["1", "2"]])
def test_numbered_header_is_matched_by_position(header):
    atlas = pd.DataFrame({"region": ["Background", "a", "b"], "label": [0, 1, 2]})
    assert name_regions(header, 2, atlas)["region"].tolist() == ["a", "b"]


def test_unused_rows_of_an_image_table_are_listed():
    atlas, notes = pd.DataFrame({"region": ["null", *NAMES], "label": range(5)}), []
    assert name_regions(["1", "2"], 2, atlas, notes, True)["region"].tolist() == ["a", "b"]
    assert notes == ["2 of the 5 rows of the given atlas match no region of the data: c, d."]


@pytest.mark.parametrize("fine_count", [3, 9])
def test_scans_from_a_finer_atlas_are_named(frames, fine_count):
    for index in range(fine_count):
        frames[index] = frames[index].join(frames[index + 1].add_suffix("2"))
    offenders = "series 1, series 2, series 3" if fine_count == 3 else "series 10, series 11, s"
    with pytest.raises(InputError, match=f"{offenders}.* 4 in common"):
        Cohort(frames)


def test_header_with_a_repeated_name_is_read_by_position(frames):
    repeated = [frame.set_axis(["a", "b", "a", "d"], axis=1) for frame in frames]
    cohort = Cohort(repeated)
    assert cohort.regions == ["a (1)", "b", "a (3)", "d"]
    np.testing.assert_array_equal(cohort.networks, Cohort(frames).networks)
    assert Cohort(repeated, regions=list("wxyz")).regions == list("wxyz")
    with pytest.raises(InputError, match="Set `regions`"):
        Cohort(repeated, regions=list("bxyz"))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (["7Networks_LH_Vis_1", "17Networks_RH_DefaultA_PFCm_2"], ["Vis", "DefaultA"]),
        (["LH_SomMot_3", "LH_Putamen_1"], ["SomMot", ""]),
        (["networks.Salience.ACC (0,22,35)", "atlas.FP r"], ["Salience", ""]),
        (["LH_Vis_1", "a", "b"], ["", "", ""]),
        (["17networks_LH_DefaultA_FPole_1", "17networks_RH_Aud_ST_1"], ["DefaultA", "Aud"]),
        (["X7Networks_LH_Vis_1", "ctx-rh-7Networks_RH_Cont_Par_1"], ["Vis", "Cont"]),
        (
            ["L_Default_1", "L_SMhand_1", "R_SMhand_2", "L_None_1", "R_None_2"],
            ["Default", "SMhand", "SMhand", "", ""],
        ),
        (
            ["Visual1-01_L-Ctx", "Cingulo-Opercular-01_L-Ctx", "Cingulo-Opercular-02_R-Ctx"],
            ["Visual1", *["Cingulo-Opercular"] * 2],
        ),
        (["DMN left 1", "DMN right 2", "CON 1", "con 2"], ["DMN", "DMN", "CON", "CON"]),
        (["Default_network_PCC_1", "Visual_network_V1_1"], ["Default", "Visual"]),
        (
            [f"{side}_{name}_{k}" for side in "LR" for name in ("Insula", "STG") for k in (1, 2)],
            [""] * 8,
        ),
        (["L_V1_ROI", "R_V1_ROI", "L_3a_ROI", "R_3a_ROI"], [""] * 4),
        (["ROI_1", "ROI_2"], ["", ""]),
        (["Network_1", "Network_2"], ["", ""]),
    ],
)
def test_functional_networks_are_parsed_from_names(header, expected):
    assert (
        name_regions(header, len(header), None)["network"].astype(object).fillna("").tolist()
        == expected
    )


def test_aal_names_state_no_functional_networks():
    assert name_regions(list(read_atlas("aal")["region"]), 116, None)["network"].isna().all()


@pytest.mark.parametrize(
    ("networks", "expected"),
    [
        (
            ["Salience", "SALIENCE", "Default mode", "default-mode"],
            ["Salience"] * 2 + ["Default mode"] * 2,
        ),
        (["No network found", "Uncertain", "unassigned", "not classified"], [""] * 4),
        (["Unimodal", "Task+", "Task-", "NAcc"], ["Unimodal", "Task+", "Task-", "NAcc"]),
    ],
)
def test_spellings_and_negations_in_a_network_column(networks, expected):
    atlas = name_regions(None, 4, pd.DataFrame({"region": NAMES, "network": networks}))
    assert atlas["network"].astype(object).fillna("").tolist() == expected


def test_repeated_atlas_names_get_their_number(frames):
    series, names = [frame.to_numpy() for frame in frames], ["a", "b", "a", "A"]
    assert Cohort(series, regions=names).regions == ["a (1)", "b", "a (3)", "A"]
    atlas = pd.DataFrame({"region": names, "label": [10, 20, 30, 40], "x": [1, 2, 3, 4]})
    assert Cohort(series, regions=atlas).regions == ["a (10)", "b", "a (30)", "A"]
    assert name_regions(["a (30)", "A", "a (10)"], 3, atlas)["x"].tolist() == [3, 4, 1]


@pytest.mark.parametrize("names", [["a_l", "b_l", "c", "d"], ["PF", "Pf", "c", "d"]])
def test_headers_that_differ_in_letter_case_are_aligned(frames, names):
    frames = [frame.set_axis(names, axis=1) for frame in frames]
    spellings = {"a_l": "A.L", "b_l": "B_L", "c": "C", "d": "D"}
    cohort = Cohort([frames[0].rename(columns=spellings).iloc[:, ::-1], *frames[1:]])
    assert cohort.regions == names
    np.testing.assert_allclose(cohort.networks, Cohort(frames).networks)


@pytest.mark.parametrize("pattern", ["ROI{0}_{1}", "{1}{0}", "Atlas_LH_{1}_{0}", "{0} ({1})"])
def test_network_is_read_from_any_word_of_the_names(pattern):
    expected = ["DMN", "DMN", "Vis", "Vis", "FPN", "Reward"]
    names = [pattern.format(*item) for item in enumerate(expected, 1)]
    assert name_regions(names, 6, None)["network"].tolist() == expected
