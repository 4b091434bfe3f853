"""How often `p` detects effects that vary around zero between sites, with site only adjusted for.

Run it with: python -m benchmarks.validity.site_effects
"""

from dataclasses import replace

import numpy as np

from benchmarks.validity.calibration.designs import DESIGNS
from benchmarks.validity.calibration.regress import measure_outcomes
from benchmarks.validity.calibration.table import SEED, Output
from connectra._utils.random_streams import create_replicate_rng

SET_COUNT = 100


def main() -> None:
    rejections = []
    for index in range(SET_COUNT):
        dataset = DESIGNS["varying_site_effects"](create_replicate_rng(SEED, "site effects", index))
        outcomes = measure_outcomes(replace(dataset, test="label", groups=None), index)
        rejections.append(outcomes[Output("covariates.tsv", "p")])
    print(f"rejection rate {np.mean(rejections):.2f}")


if __name__ == "__main__":
    main()
