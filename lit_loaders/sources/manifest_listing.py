"""The result of reading a manifest."""

from dataclasses import dataclass, field

from lit_loaders.sources.listing import Listing


@dataclass(kw_only=True)
class ManifestListing(Listing):
    """The samples of a manifest, and the columns that they were read from.

    Attributes:
        origin: The manifest's name in messages.
        root: The folder that `names` are relative to.
        columns: The names of all columns.
        path_column: The name of the column of paths.
        paths_digest: A digest of that column, which shows whether the table has changed.
        label_columns: The names of the columns that hold the labels.
        labels_are_guessed: True if nothing in the table says that these are labels.
    """

    origin: str = ""
    root: str = ""
    columns: list[str] = field(default_factory=list)
    path_column: str = ""
    paths_digest: str = ""
    label_columns: list[str] = field(default_factory=list)
    labels_are_guessed: bool = False
