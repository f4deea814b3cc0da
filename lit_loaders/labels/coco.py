"""COCO-style JSON, as iNaturalist and labelling tools write it: lists of images, annotations and categories."""

from collections import defaultdict
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders.labels.cells import Labels, as_text
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import UNLABELLED, Targets


def is_coco(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and bool(images) and isinstance(images[0], dict) and "file_name" in images[0]


def read_coco(path: str, document: dict[str, Any]) -> tuple[list[dict[str, Any]], Labels]:
    """A record for each image, with its category's fields if it has one category, and the labels of them all."""
    try:
        return _read(path, document)
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} looks like COCO JSON, but has a missing or malformed field ({error}). Images need an id and a "
            "file_name, annotations an image_id and a category_id, and categories an id."
        ) from None


def _read(path: str, document: dict[str, Any]) -> tuple[list[dict[str, Any]], Labels]:
    images, annotations = document["images"], document.get("annotations") or []
    listed = document.get("categories") or [{"id": one} for one in {note["category_id"] for note in annotations}]
    categories = sorted(listed, key=lambda category: category["id"])
    numbers = {category["id"]: number for number, category in enumerate(categories)}
    rows = {image["id"]: row for row, image in enumerate(images)}
    if len(rows) < len(images) or len(numbers) < len(categories):
        raise DataError(f"{path} gives two images, or two categories, the same id.")
    found: dict[int, set[int]] = defaultdict(set)
    for place, note in enumerate(annotations, 1):
        if note["image_id"] not in rows or note["category_id"] not in numbers:
            raise DataError(
                f"{path}: annotation {place} has the image_id {note['image_id']!r} and the category_id "
                f"{note['category_id']!r}, one of which the file does not list."
            )
        found[rows[note["image_id"]]].add(numbers[note["category_id"]])
    names = [as_text(category.get("name", category["id"])) for category in categories]
    if len(set(names)) < len(names):
        names = [f"{name} ({category['id']})" for name, category in zip(names, categories, strict=True)]
    guesses = ["the classes are the categories, numbered from 0 in the order of their ids"]
    labels = Labels(
        Targets(np.full(len(images), UNLABELLED)),
        names or None,
        guesses=guesses * (list(numbers) != list(range(len(names)))),
    )
    records = [image | {"label": None} for image in images]
    if any(len(own) > 1 for own in found.values()):
        pairs = np.array([(row, number) for row, own in found.items() for number in own])
        labels.targets = Targets(MultiHot.of(pairs[:, 0], pairs[:, 1], (len(images), len(names))))
    else:
        for row, (number,) in found.items():
            labels.targets.array[row] = number
            records[row] = categories[number] | records[row]
    for row, own in found.items():
        records[row]["label"] = "|".join(names[number] for number in sorted(own))
    return records, labels
