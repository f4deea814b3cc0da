"""Runs the quick tests on the lowest version of each dependency that pyproject.toml allows.

    python scripts/lowest_versions.py PYTHON FOLDER [pytest's arguments]

PYTHON should be the oldest one that we support. FOLDER gets its environment, about 6 GB, which later runs use again.
"""

import re
import subprocess
import sys
from pathlib import Path

import tomli

PROJECT = Path(__file__).resolve().parent.parent


def lowest_pins() -> set[str]:
    project = tomli.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = {name: listed for name, listed in project["optional-dependencies"].items() if name not in ("dev", "bench")}
    requirements = sum(extras.values(), project["dependencies"])
    return {"==".join(re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()) for requirement in requirements}


def main(python: str, folder: str, *arguments: str) -> int:
    root = Path(folder).resolve()
    subprocess.run([python, "-m", "venv", root], check=True)
    (root / "pins.txt").write_text("\n".join(sorted(lowest_pins())))
    run = [root / "bin" / "python", "-m"]
    # pip's resolver takes far too long to fit the test tools around old versions.
    subprocess.run([*run, "pip", "install", "uv"], check=True)
    subprocess.run([*run, "uv", "pip", "install", "-c", root / "pins.txt", "-e", ".[dev]"], cwd=PROJECT, check=True)
    return subprocess.run([*run, "pytest", "-n", "2", "-m", "not slow", *arguments], cwd=PROJECT).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
