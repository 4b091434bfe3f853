import gc
import io
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from connectra.cli import run_command

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# With the default threshold, the collector often rescans the objects of PyTorch and Matplotlib.
gc.set_threshold(100_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run each module on one xdist worker, so that its module-scoped fixtures are built once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@pytest.fixture(scope="session")
def shared_data():
    """Return the directory of real cohorts, which may not be redistributed with the project."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real cohorts are not in ../shared/data")
    return directory


@pytest.fixture
def skip_figure_rendering(monkeypatch):
    """Build each report's figures, but skip their layout and SVG output, which take most time."""
    panel = "connectra.reporting.plotting.panel.Panel"
    monkeypatch.setattr(f"{panel}.apply_layout", lambda *_, **__: None)
    monkeypatch.setattr(f"{panel}.save", lambda *_: b"<svg/>")


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """Run `connectra demo` once. Its tests belong to the xdist group "demo"."""
    directory = tmp_path_factory.mktemp("demo_run") / "demo"
    with redirect_stdout(io.StringIO()) as output:
        assert run_command(["demo", "-o", str(directory)]) == 0
    return SimpleNamespace(directory=directory, output=output.getvalue())
