"""The first and the second start on 200,000 files, in this checkout and in another."""

import argparse
import os
import shutil
import statistics
import time
import warnings
import zipfile
from functools import partial
from pathlib import Path

from benchmarks import datasets, peers
from benchmarks.race import in_child
from benchmarks.versions import from_checkout

FILES, CLASSES = 200_000, 200


def write_empty(root, names):
    for folder in {os.path.dirname(name) for name in names}:
        (root / folder).mkdir(parents=True)
    for name in names:
        os.close(os.open(root / name, os.O_CREAT))
    return root


def layouts(folder):
    """The root that each checkout is given. An earlier one may not find a table, so it gets the table itself."""
    names = [f"class{number % CLASSES}/{number}.jpg" for number in range(FILES)]
    in_splits = [f"{'val' if number < FILES // 10 else 'train'}/{name}" for number, name in enumerate(names)]
    classes, splits = write_empty(folder / "classes", names), write_empty(folder / "splits", in_splits)
    kaggle = write_empty(folder / "kaggle", [f"train_images/{number}.jpg" for number in range(FILES)])
    rows = [f"{number}.jpg,{number % CLASSES}\n" for number in range(FILES)]
    (kaggle / "train.csv").write_text("".join(["image_id,label\n", *rows]))
    tables = write_empty(folder / "tables", [f"images/{number}.jpg" for number in range(FILES)])
    (tables / "train.csv").write_text("".join(["image_id,label\n", *rows[FILES // 10 :]]))
    (tables / "val.csv").write_text("".join(["image_id,label\n", *rows[: FILES // 10]]))
    with zipfile.ZipFile(archive := folder / "splits.zip", "w") as file:
        for name in in_splits:
            file.writestr(name, b"x")
    return {
        "class folders": {"other": classes, "this": classes},
        "split folders": {"other": splits, "this": splits},
        "a zip of those": {"other": archive, "this": archive},
        "a table beside a folder": {"other": kaggle / "train.csv", "this": kaggle},
        "two tables beside a folder": {"other": tables, "this": tables},
    }


def start(root):
    began = time.perf_counter()
    data = peers.ImageDataModule(root, num_workers=0)
    data.setup("fit")
    assert len(data.train_dataloader()) > FILES // 100
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout, such as a git worktree of a release")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    checkouts = {"other": options.other.absolute(), "this": Path(__file__).parent.parent.absolute()}
    with datasets.scratch() as folder:
        for title, roots in layouts(folder).items():
            seconds = {(name, turn): [] for name in checkouts for turn in ("first", "second")}
            for number in range(options.rounds):
                for name in list(checkouts)[:: 1 if number % 2 else -1]:
                    shutil.rmtree(folder / "cache", ignore_errors=True)
                    for turn in ("first", "second"):
                        seconds[name, turn].append(
                            in_child(partial(from_checkout, checkouts[name], start, roots[name]))
                        )
            for turn in ("first", "second"):
                other, this = (seconds[name, turn] for name in checkouts)
                low, middle, high = statistics.quantiles([a / b for a, b in zip(this, other, strict=True)], n=4)
                print(
                    f"{title}, {turn} start: {statistics.median(this):.3f} s, which is {middle:.2f} "
                    f"({low:.2f}-{high:.2f}) of the other's time",
                    flush=True,
                )


if __name__ == "__main__":
    main()
