"""Checks a data set: decodes every image, and looks for faults in the files and the labels."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from lit_loaders._base.errors import DataError, UsageError
from lit_loaders._base.notices import Level, Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders._base.progress import with_progress
from lit_loaders._base.splits import SPLITS
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.engine.config import DataConfig
from lit_loaders.labels.targets import TargetKind
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.mapping import map_samples
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.paths import as_location
from lit_loaders.tools.findings import BrokenFile, Findings, IdenticalFiles, SplitCounts
from lit_loaders.tools.image_stats import ImageMeasurer, ImageTotals
from lit_loaders.tools.whole_data import SplitSamples, given_parts, new_pool


def check_data(catalog: Catalog, config: DataConfig, workers: int) -> Findings:
    """Decodes every image of a `whole_catalog` with this many workers, and returns the faults and statistics."""
    for split in SPLITS:
        if not all(isinstance(data_set, list) for data_set in catalog.given_sets(split)):
            raise UsageError(f"The {split} data is an IterableDataset, and checking needs random access.")
    data = SplitSamples({split: given_parts(catalog, split) for split in SPLITS})
    decode = config.decode
    if all(part.traits.is_pack for part in data.samples.parts):
        decode = dataclasses.replace(decode, reader=None, value_range=None)  # they applied when the pack was written
    split_codes = data.split_codes()
    totals, broken = _decode_all(data.samples, split_codes, decode, workers, new_pool(config))

    label_notices = _label_notices(catalog)
    warnings = [notice.text for notice in label_notices if notice.level is not Level.FAULT]
    for warning, index in totals.first_with_warning.items():
        warnings.append(f"{data.samples.name(index)}: {warning}")

    identical = [_identical_files(group, data.samples, split_codes) for group in totals.duplicates.values()]
    mean, std = totals.mean_and_std()
    return Findings(
        splits={split: _count_samples(parts) for split, parts in data.parts_by_split.items()},
        broken=broken,
        label_faults=[notice.text for notice in label_notices if notice.level is Level.FAULT],
        identical_across_splits=[group for group in identical if len(group.splits) > 1],
        identical_within_splits=[group for group in identical if len(group.splits) == 1],
        warnings=warnings,
        modes=dict(totals.modes.most_common()),
        sizes=totals.size_ranges(),
        mean=mean,
        std=std,
    )


def is_lone_unlabelled_set(catalog: Catalog, root: Any) -> bool:
    """Whether `root` holds nothing but images without labels, which may be meant for predicting."""
    train_parts = given_parts(catalog, "train")
    if _has_other_splits(catalog) or not _lacks_labels(catalog, "train"):
        return False
    return train_parts[0].origin == as_location(root or "")


def _decode_all(
    samples: ConcatSource, split_codes: np.ndarray, decode: DecodeOptions, workers: int, pool: Pool
) -> tuple[ImageTotals, list[BrokenFile]]:
    totals = ImageTotals(decode.channels)
    broken = []
    results = map_samples(ImageMeasurer(samples, decode), range(len(samples)), samples.name, workers, pool)
    for index, result in enumerate(with_progress(results, "Decoding", len(samples))):
        if isinstance(result, Failure):
            broken.append(BrokenFile(SPLITS[split_codes[index]], samples.name(index), result.summary))
        else:
            totals.add(index, result, in_mean_and_std=split_codes[index] == split_codes[0])
    return totals, broken


def _identical_files(indices: list[int], samples: ConcatSource, split_codes: np.ndarray) -> IdenticalFiles:
    splits = [SPLITS[code] for code in np.unique(split_codes[indices])]
    files = [samples.name(index) for index in indices]
    return IdenticalFiles(splits, files)


def _label_notices(catalog: Catalog) -> list[Notice]:
    """The warnings and faults about the labels of all splits."""
    notices = []
    for split in SPLITS:
        try:
            catalog.sets(split)
            notices += catalog.label_notices(split)
        except DataError as error:
            notices.append(Notice.fault("split-unusable", str(error)))
    # A lone folder of images may be meant for predicting.
    if _has_other_splits(catalog):
        for split in ("train", "valid"):
            if _lacks_labels(catalog, split):
                notices.append(Notice.fault("no-labels", f"The {split} split has no labels."))
    return notices


def _has_other_splits(catalog: Catalog) -> bool:
    """Whether the data has any split besides train. This opens them all."""
    sets = [catalog.given_sets(split) for split in SPLITS if split != "train"]
    return any(sets)


def _lacks_labels(catalog: Catalog, split: str) -> bool:
    return any(part.has_no_labels and not part.traits.may_lack_labels for part in given_parts(catalog, split))


def _count_samples(parts: list[SourceSubset]) -> SplitCounts:
    class_counts: Counter[str] = Counter()
    for part in parts:
        targets = part.source_targets
        if targets.kind is TargetKind.CLASSES:
            labels = targets.array
        elif targets.kind is TargetKind.MULTI_LABEL:
            _, labels = targets.rows.nonzero()
        else:
            continue
        class_indices, counts = np.unique(labels, return_counts=True)
        for class_index, count in zip(class_indices.tolist(), counts.tolist(), strict=True):
            class_counts[_class_name(class_index, part.source_classes)] += count
    return SplitCounts(sum(map(len, parts)), dict(class_counts))


def _class_name(class_index: int, names: list[str] | None) -> str:
    if class_index < 0:
        return "(no label)"
    if names:
        return names[class_index]
    return str(class_index)
