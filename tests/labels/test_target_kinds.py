import numpy as np
import pytest

from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import TargetKind, Targets

SPARSE = MultiHot.of(np.array([0, 0, 1]), np.array([0, 2, 2]), (2, 3))


@pytest.mark.parametrize(
    ("values", "kind", "used", "counts"),
    [
        (None, TargetKind.NONE, None, None),
        (np.array([2, -1, 2, 0]), TargetKind.CLASSES, [0, 2], [1, 0, 2]),
        (np.array([1, 1], np.uint8), TargetKind.CLASSES, [1], [0, 2]),
        (np.array(["ant", "bee"]), TargetKind.NAMES, None, None),
        (np.array([0.5, 2]), TargetKind.FLOATS, None, None),
        (SPARSE, TargetKind.MULTI_LABEL, [0, 2], [1, 0, 2]),
        (np.array([[0.5, 0], [1, 0]]), TargetKind.MULTI_LABEL, [0], [1.5, 0]),
        (np.zeros(2, [("age", "f4"), ("kind", "i8")]), TargetKind.HEADS, None, None),
        (np.array([True, False, True]), TargetKind.OTHER, None, [1, 2]),
        (np.zeros((2, 4, 4), np.uint8), TargetKind.OTHER, None, None),
    ],
)
def test_each_kind_of_targets(values, kind, used, counts):
    targets = Targets(values)
    found_counts = targets.class_counts()
    assert targets.kind is kind
    assert targets.used_classes() == used
    assert counts == (None if found_counts is None else found_counts.tolist())


def test_targets_of_different_forms_are_unknown_together():
    classes = Targets(np.array([0, 1]))
    assert Targets.concatenate([classes, classes]).array.tolist() == [0, 1, 0, 1]
    assert Targets.concatenate([classes, Targets()]).kind is TargetKind.NONE
    assert Targets.concatenate([classes, Targets(SPARSE)]).kind is TargetKind.NONE
