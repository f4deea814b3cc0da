"""Warnings about ways of using a loader that work, but are probably not what was meant."""

from collections.abc import Iterator

from lit_loaders._base.notices import Notice
from lit_loaders.loading.environment import Placement
from lit_loaders.loading.runner import LoaderSpec
from lit_loaders.pool.cores import core_share

FEWER_SAMPLES_THAN_RANKS = "fewer-samples-than-ranks"
_ABANDONED_BEFORE_WARNING = 3


def on_pass(spec: LoaderSpec, placement: Placement, abandoned_passes: int) -> Iterator[Notice]:
    """The warnings for a pass that is starting."""
    split, size, ranks = spec.planner.split, spec.planner.size, placement.shard.world_size
    workers = max(count or 0 for count in spec.config.num_workers.values())
    if workers and workers > (share := core_share(placement.local_ranks)).cores:
        yield Notice.warning(
            "more-workers-than-cores",
            f"{workers} workers were asked for, but this rank has {share.cores} core(s), from {share.reason}. "
            "That helps only if loading waits on storage; num_workers='auto' fits the cores.",
        )
    if abandoned_passes >= _ABANDONED_BEFORE_WARNING:
        yield Notice.warning(
            "abandoned-passes",
            "next(iter(loader)) in a loop starts a new pass each time, so it does not go through the data. "
            "Write `for batch in loader:`, or make `batches = iter(loader)` once and call `next(batches)`.",
        )
    if spec.fetcher.job.samples.is_resized:
        yield Notice.warning(
            "length-changed",
            f"The {split} data has changed its length, but this loader still loads the {size} samples that it was made "
            "for. Call data.close() after a change, or give the Trainer reload_dataloaders_every_n_epochs=1.",
        )
    elif spec.fetcher.job.samples.is_changed:
        yield Notice.warning(
            "dataset-changed",
            f"The {split} Dataset has changed, but this loader's DataModule is gone or has other settings, so it still "
            "loads the Dataset as it was. Keep the DataModule, and ask it for the loader again.",
        )
    if split == "predict" and spec.fetcher.stats.passes and any(one.is_random for one in spec.fetcher.job.recipes):
        yield Notice.warning(
            "same-random-crops",
            "Predicting again gives the same random crops as before, since draws depend on the seed and the sample "
            "alone. For test-time augmentation, pass eval_transform=Views(crop, crop, ...), or change the seed.",
        )
    if spec.planner.ordering is None and size < ranks:
        yield Notice.warning(
            FEWER_SAMPLES_THAN_RANKS,
            f"The {split} split has {size} sample(s) for {ranks} ranks, so every rank gets them all. "
            f"Means are exact; sums and predictions are repeated {ranks} times.",
        )
    elif spec.planner.ordering is None and spec.planner.batch_size == 1 and size % ranks:
        yield Notice.warning(
            "unequal-step-counts",
            f"With batch_size=1, the {size} {split} samples give the {ranks} ranks unequal step counts. That rules "
            "out collectives within a step: on_step logging with sync_dist, all_gather, and FSDP. Use batch_size=2.",
        )
