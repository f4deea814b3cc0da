"""Finds the tables that list a folder's images."""

import os
from collections.abc import Iterator
from typing import Any

from lit_loaders._base.errors import DataError, OptionError
from lit_loaders.discovery.layouts.folders import PARQUET_SUFFIXES, Folder
from lit_loaders.discovery.layouts.label_files import LabelFile
from lit_loaders.discovery.manifests.columns import Columns
from lit_loaders.discovery.manifests.indexing import ManifestRequest
from lit_loaders.discovery.manifests.table import EmptyTableError
from lit_loaders.discovery.sources.huggingface import holds_images
from lit_loaders.discovery.vocabulary import (
    NON_LABEL_FILE_WORDS,
    TABLE_SUFFIXES,
    is_annotation_name,
    is_class_name,
    is_label_file_name,
    words_of,
)
from lit_loaders.labels.cells import as_text
from lit_loaders.storage.paths import inside, is_url, join, parent
from lit_loaders.storage.saved_index import Index

# More tables than this in one folder describe one image each.
_MAX_TABLES = 30
_MAX_DEPTH = 2
_ROWS_TO_TRY = 20
# A column is tried in full only if one of its first cells names an image.
_FIRST_ROWS_TO_TRY = 3


def find_label_files(folder: Folder) -> list[LabelFile]:
    """A LabelFile for each way to read each table that lists images of the folder."""
    tables = []
    for path in table_paths(folder):
        requests = [ManifestRequest(path, [], Columns())]
        # The paths in annotations/train.txt may start at annotations/, or at the folder itself.
        if parent(path) != folder.path.rstrip("/"):
            requests.append(ManifestRequest(path, [folder.path], Columns()))
        for request in requests:
            if _lists_images(folder, request):
                tables += LabelFile.variants(folder, request)
                break
    return [label_file for label_file in tables if label_file.files or label_file.error]


def table_paths(folder: Folder, depth: int = 0) -> Iterator[str]:
    """The tables that may hold labels: in the folder, in annotation folders, and in subfolders without data."""
    for name in _table_names(folder):
        path = join(folder.path, name)
        is_office_lock_file = name.startswith("~$")
        if not _is_shard(folder, path) and NON_LABEL_FILE_WORDS.isdisjoint(words_of(name)) and not is_office_lock_file:
            yield path
    if depth >= _MAX_DEPTH:
        return
    # Class folders are not listed one by one, just to learn that each holds data.
    may_list_subfolders = not folder.has_many_subfolders and (depth > 0 or not _has_class_folders(folder))
    for subfolder in folder.subfolders:
        if is_annotation_name(subfolder.name) or (may_list_subfolders and not subfolder.holds_data):
            yield from table_paths(subfolder, depth + 1)


def _table_names(folder: Folder) -> list[str]:
    names = sorted(name for name in folder.files if name.lower().endswith(TABLE_SUFFIXES))
    if len(names) > _MAX_TABLES:
        names = [name for name in names if _is_named_like_labels(name)]
    return names if len(names) <= _MAX_TABLES else []


def _is_named_like_labels(name: str) -> bool:
    return is_label_file_name(name) or name.startswith("metadata.")


def _has_class_folders(folder: Folder) -> bool:
    first = folder.first_data_subfolder
    return first is not None and is_class_name(first.name) and folder.only_data_subfolder is None


def _is_shard(folder: Folder, path: str) -> bool:
    """Whether a table is a Parquet file that holds the images themselves."""
    if not path.lower().endswith(PARQUET_SUFFIXES):
        return False
    try:
        return holds_images(path, folder.scanner.storage)
    except DataError:
        return False
    except OSError:
        if is_url(path):
            raise
        return False


def _lists_images(folder: Folder, request: ManifestRequest) -> bool:
    """Whether most cells of some column name images in the folder."""
    index = Index(watched=folder.scanner.index.watched)
    try:
        sample, finder = request.open(folder.scanner.storage, index, True)  # True reads only a sample
    except OptionError:
        return True
    except (DataError, ImportError) as error:
        return _is_unreadable_label_file(request, error)

    for name, column in sample.columns.items():
        step = max(1, len(column) // _ROWS_TO_TRY)
        cells = [as_text(cell) for cell in column[::step]]
        paths = [path for path in map(finder.first, cells[:_FIRST_ROWS_TO_TRY]) if path and inside(folder.path, path)]
        if not paths or not folder.scanner.is_image(paths[0]):
            continue
        num_found = sum(1 for cell in cells if finder.first(cell))
        other_columns = [values for other_name, values in sample.columns.items() if other_name != name]
        if num_found > len(cells) / 2 and not _is_class_list(cells, other_columns, folder, parent(paths[0])):
            return True
    return False


def _is_unreadable_label_file(request: ManifestRequest, error: Exception) -> bool:
    """Judges a table that cannot be read by its name. One that needs a missing package always counts."""
    name = os.path.basename(request.manifest).lower()
    has_contents = not isinstance(error, EmptyTableError)
    if name.endswith(".json") or not has_contents:
        return False
    return _is_named_like_labels(name) or isinstance(error, ImportError)


def _is_class_list(cells: list[str], other_columns: list[Any], folder: Folder, image_folder: str) -> bool:
    """Whether the cells are class numbers, as in "1 ant" and "2 bee", that only happen to match 1.jpg and 2.jpg."""
    if not other_columns or not all(cell.isdigit() for cell in cells):
        return False
    if any(len(set(map(as_text, column))) < len(column) for column in other_columns):  # class names do not repeat
        return False
    num_images = sum(map(folder.scanner.is_image, folder.scanner.entries(image_folder)))
    return len(cells) < num_images
