"""The page and its figures in real headless Chromium, opened from a file."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from connectra.reporting import write_report

SPECIAL_NAMES = [
    "<img src=x onerror=document.title='ran'>",
    "</script><b>bold</b>",
    r"$\frac{a}{$ & $x^2$",
    "=SUM(A1:A9)",
    "{{ 7 * 7 }}",
    "_hidden",
    "左側の前頭前皮質の背外側部",
    "bell\x07 and\nline",
]

# The corners of each text of a figure, as the browser renders it, and the figure's size.
MEASURE_TEXT_SCRIPT = """svg => {
  document.body.innerHTML = svg.slice(svg.indexOf("<svg"));
  const frame = document.querySelector("svg").getBoundingClientRect();
  const texts = [...document.querySelectorAll("text")].map(text => {
    const { x, y, width, height } = text.getBBox(), m = text.getScreenCTM();
    const [top, bottom] = [y + 0.15 * height, y + 0.9 * height];  // the glyphs, without the leading
    const corners = [[x, top], [x + width, top], [x + width, bottom], [x, bottom]]
      .map(([a, b]) => new DOMPoint(a, b).matrixTransform(m))
      .map(point => [point.x - frame.x, point.y - frame.y]);
    return [text.textContent, corners];
  });
  return [texts, [frame.width, frame.height]];
}"""


@pytest.fixture(scope="module")
def browser_context():
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        context = browser.new_context()
        context.new_page()  # Keeps the window open: creating one for each test is slow.
        yield context


@pytest.fixture
def page(browser_context):
    """Yield a page, then check that it had no console message, error or external request."""
    page, errors, requests = browser_context.new_page(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert errors == []
    assert [url for url in requests if url != page.url and not url.startswith("data:")] == []
    page.close()


def find_overlaps(corners):
    """Return the index pairs of rectangles (n, 4, 2) that have no separating axis."""
    sides = corners[:, 1:3] - corners[:, :2]
    projections = np.einsum("asx,bcx->absc", sides, corners)
    low, high = projections.min(axis=3), projections.max(axis=3)
    indices = np.arange(len(corners))
    separated = ((high <= low[indices, indices, None]) | (low >= high[indices, indices, None])).any(
        axis=2
    )
    return np.argwhere(np.triu(~(separated | separated.T), 1))


def assert_legible(page, directory):
    files = sorted((directory / "figures").glob("*.svg"))
    assert files
    for file in files:
        texts, size = page.evaluate(MEASURE_TEXT_SCRIPT, file.read_text(encoding="utf-8"))
        corners = np.array([box for _, box in texts])
        outside = np.flatnonzero(((corners < 0) | (corners > size)).any(axis=(1, 2)))
        assert [texts[i][0] for i in outside] == [], file.name
        assert [(texts[a][0], texts[b][0]) for a, b in find_overlaps(corners)] == [], file.name


def test_overlap_check_detects_overlap():
    square = np.array([[0, 0], [2, 0], [2, 2], [0, 2]])
    assert find_overlaps(np.array([square, square + 1, square + 5])).tolist() == [[0, 1]]


def test_table_sorts_by_value_and_filters(page, tmp_path, make_regression):
    result = make_regression(6)
    result.edges["r_p_fwer"] = 0.01
    page.goto(write_report(result, tmp_path).as_uri())
    table = page.locator(".table", has_text="Significant edges")

    def read_column(number):
        return table.locator(f"tbody tr:visible td:nth-child({number})").all_inner_texts()

    expected = [f"{t:.2f}".replace("-", "\N{MINUS SIGN}") for t in sorted(result.edges["r_t"])]
    heading = table.get_by_role("button", name="t", exact=True)
    heading.click()
    assert read_column(9) == expected
    table.locator("th[aria-sort=ascending]").click()
    assert read_column(9) == expected[::-1]
    table.get_by_role("searchbox").fill("SEX")
    assert read_column(1) == ["sex"] * 15
    assert table.locator("output").inner_text() == "15 of 30 rows match."
    table.get_by_role("searchbox").fill("")
    assert len(read_column(1)) == 30


@pytest.mark.parametrize("kind", ["regress", "classify"])
def test_special_names_are_escaped_and_fit_phone_width(
    page, tmp_path, kind, make_regression, make_classification
):
    if kind == "regress":
        result = make_regression(SPECIAL_NAMES, terms=SPECIAL_NAMES[:4])
        members = {name: SPECIAL_NAMES[index::4] for index, name in enumerate(SPECIAL_NAMES[:4])}
        result.run["findings"] |= {"networks": members, "network_source": "communities"}
        result.network_pairs[["network_a", "network_b"]] = SPECIAL_NAMES[0]
        result.run["cohort"]["filters"] = [
            {"expression": SPECIAL_NAMES[0], "input_count": 61, "excluded_count": 1}
        ]
    else:
        result = make_classification(SPECIAL_NAMES, classes=SPECIAL_NAMES[1:3])
        result.regions["p_fwer"] = 0.01  # only significant regions are listed
    result.tables["atlas"]["network"] = SPECIAL_NAMES[:4] * 2
    result.tables["exclusions"]["name"] = SPECIAL_NAMES[0]
    result.run["notes"] = ["W" * 120, *SPECIAL_NAMES]
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(write_report(result, tmp_path).as_uri())

    assert page.title() != "ran"
    assert page.locator("b, img:not([src^=data])").count() == 0
    assert set(SPECIAL_NAMES[:7]) <= set(page.locator("td").all_text_contents())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    circle = next((tmp_path / "figures").glob("*circle.svg")).read_text(encoding="utf-8")
    drawn = {text for text, _ in page.evaluate(MEASURE_TEXT_SCRIPT, circle)[0]}
    assert set(SPECIAL_NAMES[1:7]) <= drawn
    assert_legible(page, tmp_path)


@pytest.mark.parametrize(
    ("regions", "atlas"),
    [
        ([str(k) for k in range(1, 41)], {"has_coordinates": False, "network_count": 0}),
        ([f"17Networks_LH_DefaultA_pCunPCC_{k}" for k in range(400)], {"network_count": 17}),
    ],
    ids=["40 numbers", "400 long names"],
)
def test_figure_labels_neither_overlap_nor_overflow(
    page, tmp_path, regions, atlas, make_regression, make_classification
):
    for make in (make_regression, make_classification):
        write_report(make(regions, **atlas), tmp_path)
    assert_legible(page, tmp_path)


def test_notebook_report_is_isolated_in_iframe(page, make_classification):
    page.set_content(make_classification(3)._repr_html_())
    assert (
        "BrainGNN was not significantly better"
        in page.frame_locator("iframe").locator("h1").inner_text()
    )
    assert page.locator("h1").count() == 0
