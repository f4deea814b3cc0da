"""Follows docs/tutorial.md in a temporary folder, and copies the pictures that it makes to docs/.

Run it with `make pictures`. It prints each step's output, from which the page's own excerpts are taken.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parent.parent
PICTURES = ("preview.png", "evaluation/confusion.png", "evaluation/mistakes.png")


def steps():
    """The language and the text of each block of code after the installation."""
    page = (PROJECT / "docs/tutorial.md").read_text("utf-8")
    return re.findall(r"```(sh|python)\n(.*?)```", page[page.index("## 1.") :], re.DOTALL)


def main():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(PROJECT / "examples", Path(folder, "examples"))
        settings = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        environment = os.environ | settings | {"LIT_LOADERS_CACHE": f"{folder}/cache"}
        for language, code in steps():
            print(f"\n{code}", flush=True)
            command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            subprocess.run(command, cwd=folder, env=environment, check=True)
        print(*Path(folder, "predictions.csv").read_text().splitlines()[:3], sep="\n")
        for picture in PICTURES:
            shutil.copyfile(Path(folder, picture), PROJECT / "docs" / f"tutorial_{Path(picture).name}")


if __name__ == "__main__":
    main()
