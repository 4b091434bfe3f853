"""The default `regress` command on whole-brain atlases, with its time and peak memory.

python -m benchmarks.scale [abide | SCANSxREGIONS ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohorts import ABIDE_ADJUST, ABIDE_TEST, SHARED
from benchmarks.harness import time_command

DEFAULT_INPUTS = ("abide", "900x200", "1000x200", "1000x400")
VOLUME_COUNT, FACTOR_COUNT, NETWORK_COUNT, EDGES_PER_EFFECT = 200, 30, 7, 20


def write_cohort(directory, scan_count, region_count):
    """Write factor-model series with per-scan loadings, and return the command's arguments."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{index:04}" for index in range(scan_count)],
            "diagnosis": rng.choice(["control", "patient"], scan_count),
            "age": rng.uniform(10, 60, scan_count).round(1),
            "sex": rng.choice(["F", "M"], scan_count),
        }
    )
    effects = [
        0.15 * (table.diagnosis == "patient"),
        0.005 * (table.age - 35),
        0.12 * (table.sex == "M"),
    ]
    couplings = np.column_stack(effects).repeat(EDGES_PER_EFFECT, axis=1)
    regions, affected = np.arange(region_count), np.arange(couplings.shape[1])
    mean_loadings = 0.25 * rng.standard_normal((FACTOR_COUNT, region_count))
    mean_loadings[regions % NETWORK_COUNT, regions] += 0.8
    mean_loadings[NETWORK_COUNT] += 0.5  # the global signal
    series = np.empty((scan_count, VOLUME_COUNT, region_count), np.float32)
    for index, coupling in enumerate(couplings):
        loadings = mean_loadings + 0.15 * rng.standard_normal(mean_loadings.shape)
        scan = rng.standard_normal((VOLUME_COUNT, FACTOR_COUNT)) @ loadings
        scan += rng.standard_normal(scan.shape) * np.exp(0.2 * rng.standard_normal(region_count))
        scan[:, affected] += coupling * scan[:, affected + 100]
        series[index] = scan
    data, participants = directory / "series.npy", directory / "participants.tsv"
    np.save(data, series)
    table.to_csv(participants, sep="\t", index=False)
    return [data, "--participants", participants, "--test", "diagnosis + age + sex"]


def build_abide_arguments():
    directory = SHARED / "abide"
    arguments = [directory / "series", "--participants", next(directory.glob("*.csv"))]
    arguments += ["--id", "FILE_ID", "--regions", directory / "ho_mask_pad.nii.gz"]
    return [*arguments, "--test", ABIDE_TEST, "--adjust", ABIDE_ADJUST]


def main(inputs):
    print("| input | time | peak memory |\n|---|--:|--:|")
    for name in inputs:
        with tempfile.TemporaryDirectory() as directory:
            if name == "abide":
                arguments = build_abide_arguments()
            else:
                arguments = write_cohort(Path(directory), *map(int, name.split("x")))
            seconds, peak_bytes = time_command(["regress", *arguments, "-o", "{out}"])
        print(f"| {name} | {seconds:,.0f} s | {peak_bytes / 1e9:.1f} GB |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or DEFAULT_INPUTS)
