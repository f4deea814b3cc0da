"""`data.describe()`: what was understood of the data and the transforms."""

from lit_loaders.catalog.catalog import Stream
from lit_loaders.datamodules.preprocessing import Preprocessing
from lit_loaders.datamodules.snapshot import DataSnapshot
from lit_loaders.errors import DataError, listing, printable
from lit_loaders.sources.base import UNLABELLED
from lit_loaders.sources.dataset_files import why_opaque
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.splits import SPLITS
from lit_loaders.transforms.normalization import describe_normalization
from lit_loaders.transforms.pipeline import View


class Description(str):
    """A text that a prompt or a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def describe(snapshot: DataSnapshot) -> Description:
    lines = []
    for split in SPLITS:
        try:
            sets = list(zip(snapshot.catalog.sets(split), snapshot.rules.of_sets(split), strict=False))
        except (DataError, FileNotFoundError) as error:
            lines.append(f"{split}: cannot be used: {error}")
            continue
        for data, preprocessing in sets:
            held_out = split == "valid" and snapshot.catalog.held_out is not None
            lines += [f"{split}: {_samples(data, held_out)}", *(f"  {line}" for line in _details(data, preprocessing))]
    if lines and (names := snapshot.catalog.class_map.names):
        lines.append(f"{len(names):,} classes: {listing(names, 10)}")
    return Description("\n".join(map(printable, lines)) or "There is no data.")


def why_not_fused(data: ConcatSource | Stream, preprocessing: Preprocessing) -> str:
    """Why a set's crop is not fused with decoding, and what to change. It is empty if it is fused."""
    if not isinstance(data, ConcatSource):
        return "an IterableDataset runs on a stock DataLoader. Pass its files instead"
    for part in data.parts:
        if part.reader_traits.is_opaque:
            return (
                f"{why_opaque(part.source)}, so decoding is up to it. Let it return (encoded bytes, label), and pass "
                "its transform as train_transform"
            )
    if preprocessing.choice.own_transforms:
        reason = next((recipe.why_not_fused for recipe in preprocessing.earlier_recipes if not recipe.is_known), "")
        return reason or (
            "the Dataset's own transform runs on each whole image, since it is no whole recipe, differs between "
            "Datasets, or feeds collate_fn. Pass it as train_transform or eval_transform instead"
        )
    return next((recipe.why_not_fused for recipe in preprocessing.pipeline.recipes if recipe.why_not_fused), "")


def _samples(data: ConcatSource | Stream, held_out: bool) -> str:
    if not isinstance(data, ConcatSource):
        return f"a stream from {type(data).__name__}"
    origins = [part.origin + (f" (the files in {part.files.origin})" if part.files else "") for part in data.parts]
    more = f" and {len(origins) - 3} more" if len(origins) > 3 else ""
    return f"{len(data):,} samples {'held out of' if held_out else 'from'} {', '.join(origins[:3])}{more}"


def _details(data: ConcatSource | Stream, preprocessing: Preprocessing) -> list[str]:
    lines = []
    if isinstance(data, ConcatSource):
        lines.append(f"labels: {_label_kind(data)}")
        lines += [f"left out: {part.traits.left_out}" for part in data.parts if part.traits.left_out]
    pipeline, reason = preprocessing.pipeline, why_not_fused(data, preprocessing)
    own = ["the Dataset's own"] * preprocessing.uses_datasets_transform
    steps = "; ".join(map(_view, pipeline.views))
    steps = f"{len(pipeline.views)} views: {steps}" if pipeline.has_views else steps
    lines.append(f"transform: {(', then ' if preprocessing.choice.own_transforms else ': ').join([*own, steps])}")
    lines.append(f"The crop is not fused: {reason}." if reason else "The crop is fused with decoding.")
    if pipeline.normalization or not any(recipe.makes_floats for recipe in pipeline.recipes):
        lines.append(
            f"8-bit images are delivered with {describe_normalization(preprocessing.pixel_format.normalization)}."
        )
    return lines + [f"Warning: {preprocessing.warning}"] * bool(preprocessing.warning)


def _view(view: View) -> str:
    names = [getattr(step, "__name__", type(step).__name__) for step in view.steps]
    if view.crop:
        sizes = " and later ".join(f"{height} x {width}" for height, width in view.sizes.values())
        names.insert(0, f"{type(view.crop).__name__} to {sizes}")
    return ", ".join(names) or "none"


def _label_kind(samples: ConcatSource) -> str:
    targets = samples.stored_targets
    if targets is None:
        return "whatever the data returns" if any(part.runs_user_code for part in samples.parts) else "none"
    if targets.dtype.names:
        return f"the columns {listing(targets.dtype.names)}"
    if targets.ndim > 1:
        return f"{targets.shape[1]:,} values for each sample"
    if targets.dtype.kind == "f":
        return "a number for each sample"
    return "none" if targets.dtype.kind == "i" and (targets == UNLABELLED).all() else "one class for each sample"  # type: ignore[union-attr]
