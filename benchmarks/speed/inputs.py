"""Text loading compared with NumPy, and connectome estimation with nilearn.

`python -m benchmarks.speed.inputs` shows how loading scales from 1,000 to 10,000 files.
"""

import hashlib
import io
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.harness import Case, time_command
from connectra import load_cohort
from connectra.connectome.estimation import compute_correlations
from connectra.connectome.shrinkage import Shrinkage

VOLUME_COUNT, REGION_COUNT = 200, 116


def iter_cases(work_directory: Path) -> Iterator[Case]:
    """Yield the loading and estimation cases, with their inputs in `work_directory`."""
    from nilearn.connectome import ConnectivityMeasure
    from sklearn.covariance import LedoitWolf

    nilearn = ConnectivityMeasure(LedoitWolf(store_precision=False), kind="correlation")
    for count, digits in ((50, 17), (1000, 7)):
        directory = write_cohort(work_directory / f"text-{count}-{digits}", count, digits)
        size = f"{count:,} scans of {VOLUME_COUNT} x {REGION_COUNT}"
        load = partial(load_cohort, directory, directory / "participants.tsv")
        peer = partial(load_with_numpy, directory)
        command = _build_inspect_command(directory)
        yield Case(
            f"load text, {digits} digits",
            size,
            load,
            "numpy.loadtxt, every core",
            peer,
            command,
            repeats=1,
        )
        series = load().series
        yield Case(
            "estimate connectomes",
            size,
            partial(estimate_connectomes, series),
            "nilearn ConnectivityMeasure",
            partial(nilearn.fit_transform, series),
        )


def estimate_connectomes(series: list[np.ndarray]) -> np.ndarray:
    """Return the shrunk correlation matrices (n_scans, n_regions, n_regions) of `series`."""
    correlations, intensities = compute_correlations(series)
    return Shrinkage.fit(correlations, intensities).transform(correlations)


def write_cohort(directory: Path, count: int, digits: int = 17) -> Path:
    """Write `count` TSV series with `digits` significant digits, sampled from one pool of rows."""
    rng = np.random.default_rng(0)
    pool = rng.normal(size=(5000, 8)) @ rng.normal(size=(8, REGION_COUNT))
    pool += rng.normal(size=pool.shape)
    lines = ["\t".join(f"{value:.{digits}g}" for value in row) for row in pool.tolist()]
    header = "\t".join(f"Region_{k + 1}" for k in range(REGION_COUNT))
    ids = [f"sub-{i:05}" for i in range(count)]
    directory.mkdir()
    for participant_id in ids:
        rows = [lines[i] for i in rng.choice(len(lines), VOLUME_COUNT, replace=False)]
        path = directory / f"{participant_id}_task-rest_timeseries.tsv"
        path.write_text("\n".join([header, *rows, ""]))
    table = pd.DataFrame({"participant_id": ids, "age": rng.uniform(20, 70, count)})
    table.to_csv(directory / "participants.tsv", sep="\t", index=False)
    return directory


def load_with_numpy(directory: Path) -> list[tuple[np.ndarray, str]]:
    """Read, checksum and standardize every series in reusable worker processes."""

    def load_series(path: Path) -> tuple[np.ndarray, str]:
        data = path.read_bytes()
        series = np.loadtxt(io.BytesIO(data), delimiter="\t", skiprows=1)
        scores = (series - series.mean(axis=0)) / series.std(axis=0)
        return scores.astype(np.float32), hashlib.sha256(data).hexdigest()

    return Parallel(-1)(map(delayed(load_series), sorted(directory.glob("sub-*"))))


def _build_inspect_command(directory: Path) -> list[object]:
    return ["inspect", directory, "--participants", directory / "participants.tsv"]


def main() -> None:
    """Time `connectra inspect`, which loads a cohort and estimates connectomes. Needs 5 GB."""
    print("| files | seconds | ms a file | peak memory |\n|--:|--:|--:|--:|")
    for count in (1_000, 3_000, 10_000):
        with tempfile.TemporaryDirectory() as parent:
            command = _build_inspect_command(write_cohort(Path(parent, "series"), count))
            seconds, peak = min(time_command(command) for _ in range(2))
        cells = f"{seconds:.2f} | {1000 * seconds / count:.2f} | {peak / 1e6:,.0f} MB"
        print(f"| {count:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
