"""Print a pip constraints file that pins each runtime dependency to its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["cluster"]:
    print(re.sub(r"(\[.*\])?>=", "==", requirement))
