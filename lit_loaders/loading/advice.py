"""Warnings about ways of using a loader that work, but are probably not what the user meant."""

import numpy as np

from lit_loaders._base.notices import Notice
from lit_loaders.labels.targets import TargetKind
from lit_loaders.loading.environment import Placement, StepRange
from lit_loaders.loading.spec import LoaderSpec
from lit_loaders.pool.cores import core_share
from lit_loaders.samplers.blocks import BlockOrdering

FEWER_SAMPLES_THAN_RANKS = "fewer-samples-than-ranks"
# People look at a first batch a few times by hand. A loop soon exceeds this.
_ABANDONED_BEFORE_WARNING = 8
# Data counts as sorted if neighbours differ in class less than this share as often as they would in a random order.
_SORTED_SHARE_OF_CHANGES = 0.25


def on_pass(spec: LoaderSpec, steps: StepRange, placement: Placement, abandoned_passes: int) -> list[Notice]:
    """The warnings for a pass that is starting."""
    notices = [
        _too_many_workers(spec, placement),
        _abandoned_passes(abandoned_passes),
        _changed_data(spec),
        _repeated_random_crops(spec),
        _blocks_of_one_class(spec),
        _uneven_evaluation(spec, placement.shard.world_size),
        _limit_misses_classes(spec, steps, placement.shard.world_size),
    ]
    return [notice for notice in notices if notice is not None]


def _too_many_workers(spec: LoaderSpec, placement: Placement) -> Notice | None:
    workers = max(count or 0 for count in spec.config.num_workers.values())
    if not workers:
        return None
    share = core_share(placement.local_ranks)
    if workers <= share.cores:
        return None
    return Notice.warning(
        "more-workers-than-cores",
        f"{workers} workers were asked for, but this rank has {share.cores} core(s), from {share.reason}. "
        "That helps only if loading waits on storage; num_workers='auto' fits the cores.",
    )


def _abandoned_passes(count: int) -> Notice | None:
    if count < _ABANDONED_BEFORE_WARNING:
        return None
    return Notice.warning(
        "abandoned-passes",
        "next(iter(loader)) in a loop starts a new pass each time, so it does not go through the data. "
        "Write `for batch in loader:`, or make `batches = iter(loader)` once and call `next(batches)`.",
    )


def _changed_data(spec: LoaderSpec) -> Notice | None:
    split = spec.planner.split
    samples = spec.fetcher.job.samples
    if samples.has_new_length:
        return Notice.warning(
            "length-changed",
            f"The {split} data has changed its length, but this loader still loads the {spec.planner.size} samples "
            "that it was made for. Call data.close() after a change, or give the Trainer "
            "reload_dataloaders_every_n_epochs=1.",
        )
    if samples.is_changed:
        return Notice.warning(
            "dataset-changed",
            f"The {split} Dataset has changed, but this loader's DataModule is gone or has other settings, so it still "
            "loads the Dataset as it was. Keep the DataModule, and ask it for the loader again.",
        )
    return None


def _repeated_random_crops(spec: LoaderSpec) -> Notice | None:
    is_predicting_again = spec.planner.split == "predict" and spec.fetcher.stats.passes > 0
    if not is_predicting_again or not any(recipe.is_random for recipe in spec.fetcher.job.recipes):
        return None
    return Notice.warning(
        "same-random-crops",
        "Predicting again gives the same random crops as before, since draws depend on the seed and the sample "
        "alone. For test-time augmentation, pass eval_transform=Views(crop, crop, ...), or change the seed.",
    )


def _blocks_of_one_class(spec: LoaderSpec) -> Notice | None:
    ordering = spec.planner.ordering
    if not isinstance(ordering, BlockOrdering) or spec.fetcher.stats.passes:
        return None
    targets = spec.fetcher.job.samples.stored_targets
    if targets.kind is not TargetKind.CLASSES:
        return None
    labels = targets.array[ordering.stored_order]
    _, counts = np.unique(labels, return_counts=True)
    changes_if_shuffled = len(labels) * (1 - np.sum((counts / len(labels)) ** 2))
    if np.count_nonzero(np.diff(labels)) >= changes_if_shuffled * _SORTED_SHARE_OF_CHANGES:
        return None
    return Notice.warning(
        "blocks-sorted-by-class",
        "The training data is stored sorted by class, so sampling='blocks' gives batches of few classes, which costs "
        "accuracy. Store it in a random order, as `lit-loaders pack --shuffle` does.",
    )


def _uneven_evaluation(spec: LoaderSpec, ranks: int) -> Notice | None:
    planner = spec.planner
    if planner.ordering is not None:
        return None
    if planner.size < ranks:
        return Notice.warning(
            FEWER_SAMPLES_THAN_RANKS,
            f"The {planner.split} split has {planner.size} sample(s) for {ranks} ranks, so every rank gets them all. "
            f"Means are exact; sums and predictions are repeated {ranks} times.",
        )
    if planner.batch_size == 1 and planner.size % ranks:
        return Notice.warning(
            "unequal-step-counts",
            f"With batch_size=1, the {planner.size} {planner.split} samples give the {ranks} ranks unequal step "
            "counts. That rules out collectives within a step: on_step logging with sync_dist, all_gather, and FSDP. "
            "Use batch_size=2.",
        )
    return None


def _limit_misses_classes(spec: LoaderSpec, steps: StepRange, ranks: int) -> Notice | None:
    planner = spec.planner
    if planner.split not in ("valid", "test") or steps.stop is None or steps.is_trial:
        return None
    samples = spec.fetcher.job.samples
    count = steps.stop * planner.batch_size * ranks
    if count >= planner.size or samples.stored_targets.kind is not TargetKind.CLASSES:
        return None
    labels = samples.stored_targets.array
    classes = len(np.unique(labels))
    seen_classes = len(np.unique(labels[:count]))
    is_sorted_by_class = np.count_nonzero(np.diff(labels)) < classes * len(samples.parts)
    if seen_classes == classes or not is_sorted_by_class:
        return None
    flag = "limit_val_batches" if planner.split == "valid" else "limit_test_batches"
    return Notice.warning(
        "limit-misses-classes",
        f"{flag} leaves {seen_classes} of the {classes} classes, since the {planner.split} split is sorted by class "
        "and is loaded in order. For a smaller split with every class, lower valid_fraction or pass a shuffled Subset.",
    )
