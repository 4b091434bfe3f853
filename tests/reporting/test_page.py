"""Assembly of the page."""

from connectra.reporting import render_report, write_report


def test_rendering_is_deterministic_with_two_regions(make_regression):
    result = make_regression(2, has_coordinates=False)
    assert render_report(result) == render_report(result)


def test_panels_of_one_scale_share_a_color_bar(make_regression, tmp_path):
    write_report(make_regression(10, has_coordinates=False), tmp_path)
    files = tmp_path.glob("figures/*-edges-age-*.svg")
    has_bar = {f.stem.split("-")[-1]: "difference in r" in f.read_text("utf-8") for f in files}
    assert has_bar == {"matrix": True, "circle": False}
