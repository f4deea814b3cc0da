"""Checks an installed wheel: its kernel loads, and the demo trains with workers. Run it with that wheel's Python."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import lit_loaders
from lit_loaders.kernel.library import kernel, why_no_kernel

SETTINGS = ["trainer.accelerator=cpu", "trainer.max_epochs=1", "trainer.limit_train_batches=4", "data.num_workers=2"]


def main():
    if Path(lit_loaders.__file__).parent.parent == Path(__file__).resolve().parent.parent:
        sys.exit("This imports the checkout, and not an installed wheel.")
    if kernel() is None:
        sys.exit(f"There is no kernel: {why_no_kernel()}.")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "lit_loaders", "train", *SETTINGS, *sys.argv[1:]]
        subprocess.run(command, cwd=folder, env=os.environ | {"LIT_LOADERS_CACHE": f"{folder}/cache"}, check=True)
        if not list(Path(folder).rglob("last.ckpt")):
            sys.exit("The run has saved no checkpoint.")
    print(f"lit_loaders {lit_loaders.__version__} trains with the {kernel().variant} kernel.")


if __name__ == "__main__":
    main()
