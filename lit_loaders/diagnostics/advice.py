"""The stall report's advice: the setting to try for each bottleneck, and the state of the native kernel.

`figures` are the counts and seconds of one or more loaders, by the names of the fields of LoaderStats. `cache` is
the mode of the user's cache, or None without one.
"""

from collections.abc import Mapping

from lit_loaders.diagnostics.stats import STAGES, LoaderStats
from lit_loaders.kernel.library import kernel, why_no_kernel
from lit_loaders.transforms.step_log import StepTotals


def kernel_status(figures: Mapping[str, float], cache: str | None) -> str:
    """Says whether the native kernel is in use, and how many JPEGs it declined."""
    native_kernel = kernel()
    if native_kernel is None:
        return f"The native kernel is not in use, so decoding and resizing are slower: {why_no_kernel()}."
    sentences = [f"The native kernel is in use ({native_kernel.variant})."]
    if native_kernel.variant == "portable":
        sentences.append("That build uses no vector instructions, so LIT_LOADERS_KERNEL=off is likely to be faster.")
    if figures["declined"]:
        sentences.append(
            f"It declined {figures['declined']:,} of {figures['samples']:,} samples, which are progressive, CMYK "
            "or irregular JPEGs, and took the slower decoder."
        )
        if not cache:
            sentences.append("data.cache=disk converts most of those.")
    return " ".join(sentences)


def delivery_advice(*, batches_on_cpu: bool, model_on_gpu: bool) -> str:
    """The advice for a loader that loses most of its time in the main process, and not in the workers."""
    if not batches_on_cpu:
        return "copying in the main process costs most; try data.pin_memory=true, and transforms that give uint8"
    remedy = "data.device=cuda" if model_on_gpu else "data.normalize=false"
    return f"copying and normalising in the main process costs most; try {remedy}"


def stage_advice(stage: str, figures: Mapping[str, float], loaders: list[LoaderStats], cache: str | None) -> str:
    """The advice for a split whose workers spend most of their time in `stage`."""
    work = sum(figures[name] for name in STAGES)
    share = f"{figures[stage] / work:.0%} of the work"
    reasons_not_fused = [loader.why_not_fused for loader in loaders if loader.why_not_fused and not _was_fused(loader)]
    if reasons_not_fused:
        not_fused = f"the crop is not fused: {reasons_not_fused[0]}"
        if stage != "reading":
            return f"{stage} is {share}, and {not_fused}"
        # Fusing saves no reading, unless "reading" includes a Dataset's own decoding and cropping.
        if any(loader.is_opaque for loader in loaders):
            return f"reading, in the Dataset's __getitem__, is {share}, and {not_fused}"
    if stage == "reading" and any(loader.is_remote for loader in loaders):
        return f"{stage} is {share}; try {_remedy_for_remote(loaders, cache)}"
    remedy = _remedy(stage, figures, cache)
    slow_steps = step_totals(loaders).not_native()
    if stage == "transforming" and slow_steps:
        return f"{stage} is {share}, and the slowest step that is not native is {slow_steps[0]}; try {remedy}"
    return f"{stage} is {share}; try {remedy}"


def step_totals(loaders: list[LoaderStats]) -> StepTotals:
    """The totals of the transforms' steps in several loaders."""
    totals = StepTotals()
    for loader in loaders:
        totals.add(loader.steps)
    return totals


def _was_fused(loader: LoaderStats) -> bool:
    """Whether the transform's own crop spared the decoder. An opaque Dataset has decoded the image by then."""
    return loader.steps.are_fused and not loader.is_opaque


def _remedy_for_remote(loaders: list[LoaderStats], cache: str | None) -> str:
    if any(loader.could_read_runs for loader in loaders):
        return "data.sampling=blocks, which fetches many samples in each request"
    if cache:
        return "more room for the cache, or a smaller copy of the data from lit-loaders pack --max-side"
    return "data.cache=stream"


def _remedy(stage: str, figures: Mapping[str, float], cache: str | None) -> str:
    if stage == "transforming":
        return "fewer steps after the crop, or data.batch_transform on the GPU"
    if stage == "reading":
        if cache:
            return "a faster disk for LIT_LOADERS_CACHE, or data.cache={max_side:500}"
        return "data.cache=disk"
    if cache == "raw":
        return "data.cache={mode:raw,max_side:500}"
    # The tiles of a disk cache speed up the usual decoder, but save little with the kernel.
    are_most_declined = 2 * figures["declined"] > figures["samples"]
    if cache in (None, "stream") and (kernel() is None or are_most_declined):
        return "data.cache=disk"
    return "data.cache=raw, or data.cache={max_side:500,quality:90} where space is short"
