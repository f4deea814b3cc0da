"""Downloads of tiny images whose pixels tell their true class and split."""

import io
import re
import shlex

import numpy as np
from PIL import Image

import lit_loaders

CLASSES = ("ant", "bee", "cat")
_SPLITS = ("train", "valid", "test", "mask")


def _image(name, number, split):
    stream = io.BytesIO()
    Image.new("RGB", (8, 8), (40 + 80 * number, 20 + 60 * _SPLITS.index(split), 0)).save(stream, "PNG")
    return stream.getvalue() + name.encode()  # so that no two files are the same


def build(layout):
    """The files of a layout, which maps patterns of names to a split, or names of tables to their (split, lines).

    A pattern is filled in for 4 images of each class: {c} is the class, {k} its number, {n} counts the images of a
    split from 1, {i} is an id that no other split has, and {h} is 1 or 2. A table's last line is such a pattern.
    """
    files = {}
    for name, value in layout.items():
        if isinstance(value, bytes):
            files[name] = value
        elif isinstance(value, str):
            files |= {(file := name.format(**row)): _image(file, row["k"], value) for row in _rows(value)}
        else:
            splits, *head, line = value
            rows = [line.format(**row) for split in splits.split() for row in _rows(split)]
            files[name] = "\n".join([*head, *rows, ""]).encode()
    return files


def _rows(split):
    own = "train" if split == "mask" else split
    return [
        {"c": CLASSES[n % 3], "k": n % 3, "n": n + 1, "i": f"{own[:2]}{n * 7 % 12:02}", "h": 1 + n // 6, "s": own}
        | {f"is{k}": int(n % 3 == k) for k in range(3)}
        | {f"sign{k}": 1 if n % 3 == k else -1 for k in range(3)}
        for n in range(12)
    ]


def check_labels(data, expected, first_index=0):
    """Checks that each split has its own 12 images with the right labels. `expected` marks unlabelled ones with ?."""
    data.num_workers, data.valid_fraction, data.drop_last, data.normalize, data.image_size = 0, 0, False, False, 4
    loaders = {"train": data.train_dataloader, "valid": data.val_dataloader, "test": data.test_dataloader}
    described = re.findall(r"^(\w+): ", data.describe(), re.MULTILINE)
    assert described == [split.rstrip("?") for split in expected.split()], data.describe()
    for split in expected.split():
        images, labels = (np.concatenate(member) for member in zip(*loaders[split.rstrip("?")](), strict=True))
        assert (images[:, 1, 2, 2] // 60).tolist() == [_SPLITS.index(split.rstrip("?"))] * 12
        truth = images[:, 0, 2, 2] // 80
        if labels.ndim == 2:
            assert labels.tolist() == np.eye(3)[truth].tolist()
        else:
            assert labels.tolist() == ([-1] * 12 if split.endswith("?") else (truth + first_index).tolist())


def printed_calls(error):
    """Each (DataModule, overrides) that a refusal offers."""
    names = {name: getattr(lit_loaders, name) for name in ("ImageDataModule", "ManifestSource", "FolderSource")}
    pairs = re.findall(r"^  (ImageDataModule\(.*)\n    (.*)", str(error), re.MULTILINE)
    return [(eval(call, names | {"storage_options": None}), shlex.split(words)) for call, words in pairs]
