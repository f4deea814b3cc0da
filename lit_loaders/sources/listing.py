"""The names and labels of a source's samples, in the form that is saved as an index."""

from dataclasses import dataclass, field

import numpy as np

from lit_loaders._base.notices import Notice
from lit_loaders.labels.column import Labels
from lit_loaders.labels.targets import Targets
from lit_loaders.storage.saved_index import Index
from lit_loaders.storage.strings import StringArray


@dataclass(kw_only=True)
class Listing(Index):
    """The samples of a source. A source that needs more, such as offsets into a file, adds fields in a subclass.

    Attributes:
        names: Each sample's name.
        targets: Each sample's label.
        classes: The class names, or None if the labels are bare indices.
        heads: The class names of each target column, if there are several columns.
        groups: Each sample's group.
        split_codes: Each sample's split, as a position in SPLITS.
        folds: Each sample's fold.
        notices: Warnings about how the labels were read.
        guesses: The decisions that discovery made, for `describe`.
        labels_from: Where the labels were read, for `describe`.
        left_out: The files that were found beside the images, for `describe`.
    """

    names: StringArray = field(default_factory=lambda: StringArray.of([]))
    targets: Targets = field(default_factory=Targets)
    classes: list[str] | None = None
    heads: dict[str, list[str] | None] | None = None
    groups: np.ndarray | None = None
    split_codes: np.ndarray | None = None
    folds: np.ndarray | None = None
    notices: list[Notice] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    labels_from: str = ""
    left_out: str = ""

    def set_labels(self, labels: Labels, labels_from: str) -> None:
        """Takes the targets, classes and messages of labels that were read from the place `labels_from`."""
        self.targets = labels.targets
        self.classes = labels.classes
        self.notices += labels.notices
        self.guesses += labels.guesses
        self.labels_from = labels_from
