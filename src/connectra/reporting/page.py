"""The HTML page of a report, and the files of its figures."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.style import use_plot_style
from connectra.reporting.sections.blocks import Figure, Report, Table
from connectra.reporting.sections.sample import build_sample_sections
from connectra.reporting.text.common import find_references
from connectra.reporting.text.formatting import slugify_name
from connectra.results.storage import Result

TEMPLATES = Environment(
    loader=PackageLoader("connectra.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.tests["figure"] = lambda block: isinstance(block, Figure)
TEMPLATES.tests["table"] = lambda block: isinstance(block, Table)
TEMPLATES.filters["base64"] = lambda data: b64encode(data).decode()


class Page:
    """A rendered report. Each panel is drawn once, for both the page and its own file.

    Of the panels of a figure that share a colour scale, the first has the colour bar.
    Construct it, and the figures of `report`, within `use_plot_style`.
    """

    def __init__(self, result: Result, report: Report, findings: list[str]) -> None:
        sections = report.sections | build_sample_sections(result)
        blocks = [block for section in sections.values() for block in section]
        self.stems: dict[Panel, str] = {}
        for number, figure in enumerate((b for b in blocks if isinstance(b, Figure)), 1):
            scales = [panel.scale for panel in figure.panels]
            for index, panel in enumerate(figure.panels):
                panel.apply_layout(with_colorbar=panel.scale not in scales[:index])
                self.stems[panel] = f"{number:02}-{slugify_name(figure.name)}-{panel.name.lower()}"
        self.svgs = {panel: panel.save() for panel in self.stems}
        self.html = TEMPLATES.get_template("report.html").render(
            page=self,
            report=report,
            findings=findings,
            notes=result.notes,
            options={k: v for k, v in result.run["options"].items() if v not in (None, {})},
            sections=sections,
            references=find_references(report.methods),
        )

    def write(self, directory: Path, pdf: bool) -> None:
        """Write report.html and figures/ to `directory`, with PDF files too if `pdf`."""
        (directory / "figures").mkdir(parents=True, exist_ok=True)
        (directory / "report.html").write_text(self.html, encoding="utf-8")
        for panel, stem in self.stems.items():
            (directory / "figures" / f"{stem}.svg").write_bytes(self.svgs[panel])
            if pdf:
                with use_plot_style():
                    (directory / "figures" / f"{stem}.pdf").write_bytes(panel.save("pdf"))
