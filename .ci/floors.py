"""Print each requirement in pyproject.toml, the extras' too, pinned to its lowest version."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirements in project["dependencies"], *project["optional-dependencies"].values():
    for requirement in requirements:
        if requirement.startswith(project["name"]):
            continue
        if ">=" not in requirement:
            sys.exit(f"{requirement} declares no lowest version. Give it one with >=.")
        print(requirement.replace(">=", "==", 1))
