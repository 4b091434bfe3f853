"""Print the table of timings: `python -m benchmarks [AREA ...]`, by default every area."""

import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks import speed
from benchmarks.harness import HEADER, measure_case

print(HEADER)
for area in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(speed.__path__)]:
    with tempfile.TemporaryDirectory() as directory:
        for case in import_module(f"benchmarks.speed.{area}").iter_cases(Path(directory)):
            print(measure_case(case), flush=True)
