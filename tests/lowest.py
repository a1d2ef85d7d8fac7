"""Prints each requirement at its lower bound, for `make lowest` to install.

They are exact, so pip refuses a bound that is too low for another requirement.
"""

import re
import tomllib
from pathlib import Path

#: They check the source, and no test imports them.
TOOLS = {"import-linter", "mypy", "pdoc", "ruff"}


def lower_bounds():
    path = Path(__file__).parent.parent / "pyproject.toml"
    project = tomllib.loads(path.read_text("utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    pins = {re.sub(r">=([^,]+).*", r"==\1", own) for group in groups for own in group}
    return sorted(pin for pin in pins if pin.partition("==")[0] not in TOOLS)


if __name__ == "__main__":
    print("\n".join(lower_bounds()))
