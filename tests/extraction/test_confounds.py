import pytest

from connectra import InputError
from connectra.extraction.confounds import ConfoundsTable

TABLE_TEXT = "csf\tcsf_derivative1\ttrans_x\n5.5\tn/a\t0.1\n4\t-1.5\t-0.25\n6\t2\t1e-3\n"


def read_columns(directory, text, encoding="utf-8"):
    (directory / "sub-1_desc-confounds_timeseries.tsv").write_bytes(text.encode(encoding))
    table = ConfoundsTable(directory / "sub-1_bold.nii", 3, required=True)
    return table.select_columns(["trans_x", "csf*"]).to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TABLE_TEXT, "utf-8-sig"),
        (TABLE_TEXT.replace("\n", "\r\n"), "utf-16"),
        (TABLE_TEXT.replace("\t", ";").replace("n/a", "") + ";;\n\n", "utf-8"),
        ("Confounds of sub-1\n\n" + TABLE_TEXT.upper(), "utf-8"),
    ],
)
def test_encoding_and_delimiter_do_not_change_columns(tmp_path, text, encoding):
    assert read_columns(tmp_path, text, encoding) == [
        [0.1, 5.5, -1.5],
        [-0.25, 4, -1.5],
        [1e-3, 6, 2],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (TABLE_TEXT.replace("5.5", "n/a"), "'n/a' in column csf on line 2"),
        (TABLE_TEXT.replace("-1.5", "n/a"), "column csf_derivative1"),
        (TABLE_TEXT.replace("0.25", "0,25"), "'-0,25' in column trans_x on line 3"),
        (TABLE_TEXT.replace("4\t", ""), "2 cells on line 3"),
        (TABLE_TEXT.replace("_derivative1", ""), "repeats a column"),
    ],
)
def test_invalid_table_raises_with_location(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_columns(tmp_path, text)


def test_early_fmriprep_columns_get_current_names(tmp_path):
    header = "X\tRotZ\tWhiteMatter\tCSF\taCompCor00\tFramewiseDisplacement\tNonSteadyStateOutlier00"
    rows = "-2\t0\t5\t6\t7\tn/a\t1\n1\t0.1\t8\t9\t10\t0.4\t0\n"
    (tmp_path / "sub-1_bold_confounds.tsv").write_text(f"{header}\n{rows}")
    table = ConfoundsTable(tmp_path / "sub-1_bold_space-MNI_preproc.nii", 2, required=True)
    columns = table.select_columns(["white_matter", "CSF", "a_comp_cor_*"])
    assert columns.to_numpy().tolist() == [[5, 6, 7], [8, 9, 10]]
    assert table.count_non_steady_volumes() == 1
    expected = {"mean_fd": 0.4, "max_translation": 2, "max_rotation": 5.729578}
    assert table.summarize_motion() == pytest.approx(expected)


@pytest.mark.parametrize("text", ["1 2 3\n4 5 6\n", "0 0 0 0 0 0\n0 0 0 0 0 x\n"])
def test_invalid_spm_parameters_raise(tmp_path, text):
    (tmp_path / "rp_rest.txt").write_text(text)
    with pytest.raises(InputError, match=r"rp_rest\.txt as six columns"):
        ConfoundsTable(tmp_path / "wrest.nii", 2, required=True)


@pytest.mark.parametrize(
    ("name", "image", "row"),
    [
        ("Movement_Regressors.txt", "rfMRI_REST1_LR.nii.gz", "0 8 0 1.8 0 0 9 9 9 9 9 9"),
        (
            "sub-1_task-rest_desc-movementParameters_motion.1D",
            "sub-1_task-rest_space-MNI_reg-a_desc-preproc_bold.nii.gz",
            "0 1.8 0 0 0 8",
        ),
    ],
)
def test_hcp_and_cpac_rotations_are_in_degrees(tmp_path, name, image, row):
    (tmp_path / name).write_text(f"{'0 ' * len(row.split())}\n{row}\n")
    table = ConfoundsTable(tmp_path / image, 2, required=True)
    expected = {"mean_fd": 9.570796, "max_translation": 8, "max_rotation": 1.8}
    assert table.summarize_motion() == pytest.approx(expected)
    assert table.select_columns(["trans_y", "rot_x"]).iloc[1].tolist() == pytest.approx(
        [8, 0.031415927]
    )
