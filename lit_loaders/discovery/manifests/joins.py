"""The refusal of lists that have to be joined by an id, as CUB-200's do."""

from lit_loaders._base.errors import DataError
from lit_loaders.discovery.manifests.table import Table
from lit_loaders.discovery.vocabulary import words_of
from lit_loaders.storage.files import Storage
from lit_loaders.storage.paths import join, parent


class JoinError(DataError):
    """An error for a list that gives each image an id, and leaves the labels to another list."""

    def with_example(self, manifest: str, cell: str, path: str, storage: Storage) -> "JoinError":
        """The same with the code to run. The list's first `cell` stands for the file at `path`."""
        beside = [
            name for name in sorted(storage.entries(parent(manifest))) if {"label", "labels"} & set(words_of(name))
        ]
        labels = repr(join(parent(manifest), beside[0])) if beside else "LIST_OF_LABELS"
        return JoinError(
            f"{self}\n"
            f"  paths = pandas.read_csv({manifest!r}, sep=None, engine='python', names=['id', 'path'])\n"
            f"  labels = pandas.read_csv({labels}, sep=None, engine='python', names=['id', 'label'])\n"
            f"  ImageDataModule(ManifestSource(paths.merge(labels), images={path[: -len(cell) - 1]!r}))"
        )


def check_not_ids(table: Table, name: str) -> None:
    """Raises a JoinError if this column comes first, and only counts the rows."""
    cells = table.columns[name]
    if name == next(iter(table.columns)) and len(cells) > 2 and cells == list(map(str, table.numbers)):
        raise JoinError(
            f"{table.origin} gives each image an id and no label (or else pass label=1), so other lists must have "
            "the labels by that id. Join the lists in a DataFrame, and pass that."
        )
