import nibabel
import numpy as np
import pytest

from connectra import InputError, load_cohort
from connectra.io.tables.atlases import read_atlas

NAMES = ["Frontal Pole", "Temporal Gyrus, anterior", "Area 17"]
LINES = "\n".join(NAMES) + "\n"


def format_rows(pattern, order=(0, 1, 2)):
    return "".join(pattern.format(label=k + 1, name=NAMES[k]) + "\n" for k in order)


@pytest.fixture
def load_regions(study, data_directory):
    def load_regions(contents, header=""):
        np.savetxt(data_directory / "s1.txt", study.series[0][:, :3], header=header)
        (data_directory.parent / "names.txt").write_text(contents)
        return load_cohort(data_directory, regions="names.txt")

    return load_regions


@pytest.mark.parametrize(
    "contents",
    [
        LINES,
        f"Background\n{LINES}",
        f"name\n{LINES}\n\n",
        "\ufeff" + LINES.replace("\n", "\r\n"),
        format_rows('"{name}"'),
        format_rows("{label} {name}"),
        "0\tOutside\n" + format_rows("{label}\t{name}"),
        "index\tname\n" + format_rows("{label}\t{name}", (2, 0, 1)),
        "name;index\n" + format_rows("{name};{label}", (2, 0, 1)),
        "index name\n" + format_rows("{label} {name}"),
        '"name" "index"\n' + format_rows('"9{label}" "{name}" {label}'),
        "My atlas\nindex,name,hemisphere\n" + format_rows('{label},"{name}",L'),
    ],
)
def test_names_are_never_shifted(load_regions, contents):
    assert load_regions(contents).regions == NAMES


def test_label_table_is_matched_to_a_header_by_label(load_regions):
    table = "index\tname\n0\tBackground\n" + format_rows("{label}0\t{name}") + "40\tUnused\n"
    assert load_regions(table, header="30 10 20").regions == [NAMES[2], NAMES[0], NAMES[1]]
    with pytest.raises(InputError, match=r"include 50, which are not among the 5 of names.txt"):
        load_regions(table, header="30 10 50")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("A\nB\n", "lists 2 regions, but the data has 3"),
        ("A\nB\nC\nD\n", "lists 4 regions, but the data has 3"),
        ("Background\nA\nB\n", "2 regions besides its background, but the data has 3"),
        ("1\tA\n2\tB\n2\tC\n", "repeats the label 2"),
        ("0\tA\n1\tB\n2\tC\n3\tD\n", "lists 4 regions, but the data has 3"),
        ("index\tname\n1\tA\n2 B\n3\tC\n", "1 cells on line 3"),
        ("index,name\n1,A\nl,B\n3,C\n", "'l' on line 3, expected an integer label"),
        ("name,x,y,z\nA,1,2,3\nB,1,2 mm,3\nC,1,2,3\n", "'2 mm' on line 3, expected a coordinate"),
        ("<html>\n<p>\n</html>\n", "as FSL atlas XML"),
        ("\n", "is empty"),
        ("index,name,x,y\n", "is empty"),
    ],
)
def test_invalid_table_raises(load_regions, contents, message):
    with pytest.raises(InputError, match=f"names.txt.*{message}"):
        load_regions(contents)


def test_label_image_gives_centroids_and_sidecar_names(data_directory):
    labels = np.zeros((4, 5, 6), np.int16)
    labels[0, 1, 2:4], labels[3, 4, 5], labels[1:3, 0, 0] = 2, 1, 3
    affine = np.diag([-2.0, 3, 4, 1])
    affine[:3, 3] = 10, 20, 30
    nibabel.Nifti1Image(labels, affine).to_filename("atlas.nii.gz")
    atlas = read_atlas("atlas.nii.gz")
    assert atlas[["x", "y", "z"]].to_numpy().tolist() == [[4, 32, 50], [10, 23, 40], [7, 20, 30]]
    (data_directory.parent / "atlas.tsv").write_text(
        "index\tname\n" + format_rows("{label}\t{name}", (2, 0, 1))
    )
    assert read_atlas("atlas.nii.gz")["region"].tolist() == NAMES


def test_aal_has_116_regions_on_their_own_sides():
    atlas = read_atlas("aal")
    assert atlas["label"].tolist() == list(range(1, 117))
    assert atlas["region"].is_unique
    side = atlas["region"].str[-2:]
    assert (atlas["x"][side == "_L"] < 0).all()
    assert (atlas["x"][side == "_R"] > 0).all()
    assert (side == "_L").sum() == (side == "_R").sum() == 54


COLOUR_TABLES = {
    "FSLeyes": format_rows("{label} 0.4 0.{label} 1 {name}"),
    "ITK-SNAP": '# IDX -R- -G- -B- -A-- VIS MSH LABEL\n  0  0  0  0  0  0  0  "Clear Label"\n'
    + format_rows('  {label}  255  0  {label}  1  1  1  "{name}"'),
    "FreeSurfer": "0   Unknown  0 0 0 0\n" + format_rows("{label}   {name}\t25 5 {label} 0"),
    "hexadecimal": format_rows("{label} {name} #ff00a{label}"),
    "tabs": format_rows("{label}\t{name}\t120\t18\t{label}\t0"),
    "Workbench": format_rows("{name}\n{label} 255 0 0 255", (2, 0, 1)),
    "headings": "index\tname\tR\tG\tB\tA\n" + format_rows("{label}\t{name}\t1\t2\t3\t0"),
}


@pytest.mark.parametrize("tool", COLOUR_TABLES)
def test_colours_are_neither_names_nor_coordinates(load_regions, tool):
    atlas = load_regions(COLOUR_TABLES[tool]).atlas
    assert atlas["region"].tolist() == NAMES
    assert atlas["label"].tolist() == [1, 2, 3]
    assert atlas["x"].isna().all()


def test_vector_written_by_r_is_a_list_of_names(load_regions):
    assert load_regions('"","x"\n' + format_rows('"{label}","{name}"')).regions == NAMES


@pytest.mark.parametrize(("kind", "labels"), [("Probabilistic", [2, 3, 4]), ("Label", [1, 2, 3])])
def test_fsl_xml_gives_the_labels_of_the_summary_image(load_regions, kind, labels):
    entries = format_rows('<label index="{label}" x="4" y="5" z="6">{name}</label>')
    header = f'<?xml version="1.0" encoding="ISO-8859-1"?>\n<atlas><header><type>{kind}</type>'
    atlas = load_regions(f"{header}</header><data>{entries}</data></atlas>").atlas
    assert atlas["region"].tolist() == NAMES
    assert atlas["label"].tolist() == labels
    assert atlas["x"].isna().all()


def test_coordinates_accept_decimal_commas_and_missing_values(load_regions):
    atlas = load_regions("name;R;A;S\nA;\u22121,5;2;3\nB;n/a;;NA\nC;+4;5;6e1\n").atlas
    expected = [[-1.5, 2, 3], [np.nan] * 3, [4, 5, 60]]
    np.testing.assert_array_equal(atlas[["x", "y", "z"]], expected)


def test_column_numbers_do_not_select_from_a_longer_table(load_regions):
    with pytest.raises(InputError, match="lists 4 regions, but the data has 3"):
        load_regions(format_rows("{label}\t{name}") + "4\tExtra\n", header="1 2 3")


@pytest.mark.parametrize("directory", [".", "anat"])
def test_label_image_inherits_a_bids_table(tmp_path, directory):
    path = tmp_path / directory / "atlas-A_res-1_dseg.nii.gz"
    path.parent.mkdir(exist_ok=True)
    nibabel.Nifti1Image(np.arange(4, dtype=np.int16).reshape(1, 2, 2), np.eye(4)).to_filename(path)
    (tmp_path / "atlas-A_res-2_dseg.tsv").write_text("index\tname\n1\tx\n2\ty\n3\tz\n")
    (tmp_path / "atlas-A_dseg.tsv").write_text("index\tname\n" + format_rows("{label}\t{name}"))
    assert read_atlas(path)["region"].tolist() == NAMES
    (tmp_path / "atlas-A_dseg.tsv").write_text("index\tname\n1\tx\n2\ty\n")
    with pytest.raises(InputError, match="include 3, which are not among the 2"):
        read_atlas(path)


def test_spellings_of_a_functional_network_are_merged(load_regions):
    atlas = load_regions("name,network\nA,DMN\nB,dmn.\nC,Visual\n").atlas
    assert atlas["network"].tolist() == ["DMN", "DMN", "Visual"]


@pytest.mark.parametrize("network", ["n/a", "Visual"])
def test_table_without_names_is_named_by_its_labels(load_regions, network):
    rows = "".join(f"{label}\t{label}\t1.5\t{network}\n" for label in (4, 5, 7))
    assert load_regions(f"region\tlabel\tx\tnetwork\n{rows}").regions == ["4", "5", "7"]


@pytest.mark.parametrize(
    ("headings", "rows", "expected"),
    [
        ("community_mesulam,community_yeo", ["p,visual", "p,visual", "q,motor"], "visual"),
        ("lobe,Yeo_networks7", ["p,Vis", "p,Vis", "q,Cont"], "Vis"),
        ("label_7network,partition", ["Vis_1,DMN", "Vis_2,DMN", "Cont_1,Visual"], "DMN"),
        ("network_id,gordon_network", ["1,CON", "1,CON", "2,SMhand"], "CON"),
        ("hemisphere,lobe", ["L,frontal", "L,frontal", "R,parietal"], "frontal"),
        ("hemisphere,coordinate_system", ["L,MNI", "L,MNI", "R,MNI"], ""),
    ],
)
def test_network_column_is_found_by_its_heading_or_values(load_regions, headings, rows, expected):
    lines = [
        f"{name},{row}\n" for name, row in zip(["name", *"ABC"], [headings, *rows], strict=True)
    ]
    networks = load_regions("".join(lines)).atlas["network"]
    assert networks.astype(object).fillna("")[:2].tolist() == [expected] * 2
