"""Recognises and refuses lists that have to be joined by an id, as CUB-200's do."""

from lit_loaders._base.errors import DataError
from lit_loaders.discovery.vocabulary import words_of
from lit_loaders.labels.table import Table
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import join, parent

# With fewer rows, labels could equal the row numbers by chance.
_MIN_IDS = 3


class JoinError(DataError):
    """An error for a list that gives each image an id, and leaves the labels to another list.

    Attributes:
        reason: The message without its code example.
    """

    def __init__(self, reason: str, example: str = "") -> None:
        message = f"{reason}\n{example}" if example else reason
        super().__init__(message)
        self.reason = reason

    def with_example(self, manifest: str, images: str, storage: Storage) -> "JoinError":
        """The same error, with code that joins the lists. The manifest's paths are relative to `images`."""
        labels_path = _find_label_list(parent(manifest), storage)
        labels = repr(labels_path) if labels_path else "LIST_OF_LABELS"
        example = (
            f"  paths = pandas.read_csv({manifest!r}, sep=None, engine='python', names=['id', 'path'])\n"
            f"  labels = pandas.read_csv({labels}, sep=None, engine='python', names=['id', 'label'])\n"
            f"  ImageDataModule(ManifestSource(paths.merge(labels), images={images!r}))"
        )
        return JoinError(self.reason, example)


def _find_label_list(folder: str, storage: Storage) -> str | None:
    for name in sorted(storage.entries(folder)):
        words = words_of(name)
        if "label" in words or "labels" in words:
            return join(folder, name)
    return None


def check_not_ids(table: Table, name: str) -> None:
    """Raises a JoinError if this column comes first, and only counts the rows."""
    first_column, *_ = table.columns
    if name != first_column or table.num_rows < _MIN_IDS:
        return
    if table.columns[name] == list(map(str, table.row_numbers)):
        raise JoinError(
            f"{table.origin} gives each image an id and no label (or else pass label=1), so other lists must have "
            "the labels by that id. Join the lists in a DataFrame, and pass that."
        )
