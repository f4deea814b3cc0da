"""The renumbering of a source's labels to the class indices that all splits share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import UNLABELLED, TargetKind, Targets


@dataclass(frozen=True)
class LabelMap:
    """A map from one source's labels to the class indices that all splits share.

    Each source numbers the classes that it holds, so "dog" may be 1 in the training folder and 0 in the test folder.

    Attributes:
        table: The shared index for each of the source's class indices. It is negative for a class that has none.
        names: The shared index for each class name, for sources whose labels are strings.
        width: If it is set, class indices become multi-hot vectors of this length.
    """

    table: np.ndarray
    names: dict[str, int]
    width: int | None = None

    def map_label(self, label: Any) -> Any:
        """Maps the label of one sample. This runs for every sample, so the usual labels avoid `map_targets`."""
        if isinstance(label, str):
            return self.names[label]
        if label is None:
            return UNLABELLED
        if type(label) is int and self.width is None:
            if label < 0:
                return UNLABELLED
            return self.table.item(label)
        batch_of_one = Targets(np.asarray(label)[None])
        mapped = self.map_targets(batch_of_one).rows[0]
        if isinstance(mapped, np.number):
            return int(mapped)
        return mapped

    def map_targets(self, targets: Targets) -> Targets:
        """Maps the labels of many samples."""
        if not targets.is_known:
            return targets
        num_samples = len(targets.rows)
        if targets.is_sparse:
            rows, source_classes = targets.rows.nonzero()
            return self._sparse_multi_hot(num_samples, rows, self.table[source_classes])

        values = targets.array
        if targets.kind is TargetKind.NAMES:
            return Targets(np.array([self.names[name] for name in values.tolist()]))
        if targets.kind is TargetKind.MULTI_LABEL:
            multi_hot = np.zeros((num_samples, self._num_columns), np.float32)
            is_kept = self.table >= 0
            multi_hot[:, self.table[is_kept]] = values[:, is_kept]
            return Targets(multi_hot)

        class_indices = np.where(values < 0, UNLABELLED, self.table[np.maximum(values, 0)])
        if self.width is None:
            return Targets(class_indices)
        return self._sparse_multi_hot(num_samples, np.arange(num_samples), class_indices)

    @property
    def _num_columns(self) -> int:
        return self.width or len(self.names)

    def _sparse_multi_hot(self, num_samples: int, rows: np.ndarray, class_indices: np.ndarray) -> Targets:
        """Targets with a one at each pair of a row and a class index. Negative class indices are dropped."""
        is_kept = class_indices >= 0
        shape = (num_samples, self._num_columns)
        return Targets(MultiHot.of(rows[is_kept], class_indices[is_kept], shape))
