"""COCO-style JSON, as iNaturalist and labelling tools write it: lists of images, annotations and categories."""

from collections import defaultdict
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders.labels.cells import as_text
from lit_loaders.labels.column import Labels
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import UNLABELLED, Targets

_Record = dict[str, Any]


def is_coco(document: Any) -> bool:
    """Whether parsed JSON has a list of images, of which the first has a file name."""
    if not isinstance(document, dict):
        return False
    images = document.get("images")
    if not isinstance(images, list) or not images:
        return False
    return isinstance(images[0], dict) and "file_name" in images[0]


def read_coco(path: str, document: dict[str, Any]) -> tuple[list[_Record], Labels]:
    """A record for each image, and the labels of all images.

    A record has the image's fields, and its class names under "label". If no image has several categories, it also
    has the fields of its category.
    """
    try:
        return _read(path, document)
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} looks like COCO JSON, but has a missing or malformed field ({error}). Images need an id and a "
            "file_name, annotations an image_id and a category_id, and categories an id."
        ) from None


def _read(path: str, document: dict[str, Any]) -> tuple[list[_Record], Labels]:
    images = document["images"]
    annotations = document.get("annotations") or []
    categories = document.get("categories") or _categories_in(annotations)
    categories = sorted(categories, key=lambda category: category["id"])
    classes_by_row = _classes_by_row(path, images, categories, annotations)
    class_names = _class_names(categories)

    records = [image | {"label": None} for image in images]
    for row, classes in classes_by_row.items():
        records[row]["label"] = "|".join(class_names[index] for index in sorted(classes))

    if any(len(classes) > 1 for classes in classes_by_row.values()):
        targets = _multi_label_targets(classes_by_row, shape=(len(images), len(categories)))
    else:
        class_indices = np.full(len(images), UNLABELLED)
        for row, (index,) in classes_by_row.items():
            class_indices[row] = index
            records[row] = categories[index] | records[row]
        targets = Targets(class_indices)

    labels = Labels(targets, class_names or None)
    if any(category["id"] != index for index, category in enumerate(categories)):
        labels.guesses.append("the classes are the categories, numbered from 0 in the order of their ids")
    return records, labels


def _categories_in(annotations: list[_Record]) -> list[_Record]:
    """The categories that the annotations use, for a file that does not list its categories."""
    category_ids = {annotation["category_id"] for annotation in annotations}
    return [{"id": category_id} for category_id in category_ids]


def _classes_by_row(
    path: str, images: list[_Record], categories: list[_Record], annotations: list[_Record]
) -> dict[int, set[int]]:
    """The class indices of each image that has an annotation, by the image's position in `images`."""
    class_of_id = {category["id"]: index for index, category in enumerate(categories)}
    row_of_id = {image["id"]: row for row, image in enumerate(images)}
    if len(row_of_id) < len(images) or len(class_of_id) < len(categories):
        raise DataError(f"{path} gives two images, or two categories, the same id.")
    classes_by_row: dict[int, set[int]] = defaultdict(set)
    for number, annotation in enumerate(annotations, 1):
        image_id = annotation["image_id"]
        category_id = annotation["category_id"]
        if image_id not in row_of_id or category_id not in class_of_id:
            raise DataError(
                f"{path}: annotation {number} has the image_id {image_id!r} and the category_id {category_id!r}, "
                "one of which the file does not list."
            )
        classes_by_row[row_of_id[image_id]].add(class_of_id[category_id])
    return classes_by_row


def _class_names(categories: list[_Record]) -> list[str]:
    """The name of each category. If two have the same name, every name gets its category's id."""
    names = [as_text(category.get("name", category["id"])) for category in categories]
    if len(set(names)) == len(names):
        return names
    return [f"{name} ({category['id']})" for name, category in zip(names, categories, strict=True)]


def _multi_label_targets(classes_by_row: dict[int, set[int]], shape: tuple[int, int]) -> Targets:
    rows: list[int] = []
    columns: list[int] = []
    for row, classes in classes_by_row.items():
        for index in classes:
            rows.append(row)
            columns.append(index)
    return Targets(MultiHot.of(np.array(rows), np.array(columns), shape))
