"""Add the current format version's results here: python tests/stored/make.py.

Run it once when `FORMAT_VERSION` rises. The directories of earlier versions are never rewritten.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from connectra import Cohort, classify, decode, predict, regress
from connectra.results.json_files import FORMAT_VERSION
from connectra.results.output_directory import OutputDirectory
from connectra.simulate.cohorts import planted_cohort

directory = Path(__file__).parent / str(FORMAT_VERSION)
directory.mkdir()
planted = planted_cohort(n_subjects=40, n_regions=6, length=40, planted=4, strength=0.8)
participants = pd.DataFrame(
    {
        "group": np.where(planted.labels, "patient", "control"),
        "age": range(20, 60),
        "site": ["east", "east", "west", "west"] * 10,
    }
)
cohort = Cohort(list(planted.series), participants=participants)
coarse_cohort = Cohort(list(planted.series[..., :4]), participants=participants)
resampling = {"permutations": 19, "bootstraps": 20, "flips": 199}
results = {
    "regress": regress(
        cohort, "group", "age + site", cluster="nbs", harmonize="site", **resampling
    ),
    "regional": classify(cohort, "group", "patient", adjust="age", folds=2),
    "paper": classify(cohort, "group", "patient", architecture="paper", folds=2, max_epochs=2),
    "decode": decode({"fine": cohort, "coarse": coarse_cohort}, "age", harmonize="site", folds=2),
}
series, new_participants = planted.series[:6], participants[:6]
new_cohort = Cohort(list(series), participants=new_participants)
atlases = {
    "fine": new_cohort,
    "coarse": Cohort(list(series[..., :4]), participants=new_participants),
}
predictions = {}
for name, result in results.items():
    with OutputDirectory(directory / name, overwrite=False) as output:
        result.write(output)
    column = {"regress": "correlation", "decode": "predicted"}.get(name, "probability")
    table = predict(result, atlases if name == "decode" else new_cohort).predictions
    predictions[name] = table[column].to_numpy()
np.savez(directory / "predictions.npz", series=series, **predictions)
new_participants.to_csv(directory / "people.csv", index=False)
