"""`data.describe()`: what was understood of the data and the transforms."""

import contextlib
from collections.abc import Mapping, Sequence

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import listing, printable
from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.discovery.sources.manifest import ManifestSource
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.engine.snapshot import DataSnapshot
from lit_loaders.labels.targets import TargetKind
from lit_loaders.sources.dataset_files import why_opaque
from lit_loaders.sources.samples import ConcatSource, SourceSubset
from lit_loaders.transforms.normalization import describe_normalization
from lit_loaders.transforms.pipeline import View


class Description(str):
    """A text that a prompt or a notebook shows as it is, without quotes. It includes the `notices`."""

    notices: Sequence[Notice] = ()

    def __repr__(self) -> str:
        return str(self)


def describe(snapshot: DataSnapshot, titles: Mapping[str, str] | None = None) -> Description:
    lines, catalog, faults = [], snapshot.catalog, []
    notices: list[Notice] = []
    for split in SPLITS:
        name = (titles or {}).get(split, split)
        try:
            sets = list(zip(catalog.sets(split), snapshot.rules.of_sets(split), strict=False))
            odd = catalog.suspicions(split)
        except (DataError, FileNotFoundError) as error:
            if str(error) not in faults:
                lines += f"{split}: cannot be used: {error}".split("\n")
            faults.append(str(error))
            continue
        for data, preprocessing in sets:
            held_out = split == "valid" and catalog.held_out is not None
            details = _origins(data, catalog) if isinstance(data, ConcatSource) and not held_out else []
            details += _transform(data, preprocessing)
            notices += [preprocessing.warning] if preprocessing.warning else []
            for part in data.parts if isinstance(data, ConcatSource) and not held_out else ():
                notices += [*(part.layout.notices if part.layout else ()), *catalog.label_notices(part)]
            lines += [f"{name}: {_samples(data, held_out)}", *(f"  {line}" for line in details)]
        lines += [f"  Warning: {suspicion.text}" for suspicion in odd]
        notices += odd
    with contextlib.suppress(DataError, FileNotFoundError):
        for head, names in (catalog.class_map.heads or {"": catalog.class_map.names}).items():
            title = f"{len(names or ()):,} class{'es' * (len(names or ()) > 1)}" + (f" in {head!r}" if head else "")
            lines += [f"{title}: {listing(names, 10)}"] if lines and names else []
    description = Description("\n".join(map(printable, lines)) or "There is no data.")
    description.notices = notices
    return description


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
    origins = list(map(_origin, data.parts))
    more = f" and {len(origins) - 3} more" if len(origins) > 3 else ""
    return f"{len(data):,} samples {'held out of' if held_out else 'from'} {', '.join(origins[:3])}{more}"


def _origin(part: SourceSubset) -> str:
    if part.files:
        return f"{part.origin} (the files in {part.files.origin})"
    is_list = isinstance(part.source, ManifestSource) and part.source.root
    return f"{part.origin} (the files in {part.source.root})" if is_list else part.origin


def _origins(data: ConcatSource, catalog: Catalog) -> list[str]:
    """Where the labels came from, what was guessed, and what was left out."""
    kind = _label_kind(data)
    places = " and ".join(list(dict.fromkeys(filter(None, (part.traits.labels_from for part in data.parts))))[:3])
    lines = [f"labels: {kind}" + (f", from {places}" if places and kind != "none" else "")]
    for part in data.parts:
        lines += [f"guess: {guess}" for guess in (*(part.layout.guesses if part.layout else ()), *part.traits.guesses)]
        lines += [f"left out: {listing(part.layout.left_out)}"] if part.layout and part.layout.left_out else []
        lines += [f"left out: {part.traits.left_out}"] if part.traits.left_out else []
        notes = [*(part.layout.notices if part.layout else ()), *catalog.label_notices(part)]
        lines += [f"Warning: {note.text}" for note in notes]
    return list(dict.fromkeys(lines))


def _transform(data: ConcatSource | Stream, preprocessing: Preprocessing) -> list[str]:
    lines = []
    pipeline, reason = preprocessing.pipeline, why_not_fused(data, preprocessing)
    own = ["the Dataset's own"] if preprocessing.uses_datasets_transform else []
    steps = "; ".join(map(_view, pipeline.views))
    steps = f"{len(pipeline.views)} views: {steps}" if pipeline.has_views else steps
    lines.append(f"transform: {(', then ' if preprocessing.choice.own_transforms else ': ').join([*own, steps])}")
    lines.append(
        f"The crop is not fused: {reason}." if reason else "The crop is fused with decoding, which is the fast path."
    )
    if pipeline.normalization or not any(recipe.makes_floats for recipe in pipeline.recipes):
        lines.append(
            f"8-bit images are delivered with {describe_normalization(preprocessing.pixel_format.normalization)}."
        )
    return lines + ([f"Warning: {preprocessing.warning.text}"] if preprocessing.warning else [])


def _view(view: View) -> str:
    names = [getattr(step, "__name__", type(step).__name__) for step in view.steps]
    if view.crop:
        sizes = " and later ".join(f"{height} x {width}" for height, width in view.sizes.values())
        names.insert(0, f"{type(view.crop).__name__} to {sizes}")
    return ", ".join(names) or "none"


def _label_kind(samples: ConcatSource) -> str:
    targets = samples.stored_targets
    match targets.kind:
        case TargetKind.NONE if any(part.runs_user_code for part in samples.parts):
            return "whatever the data returns"
        case TargetKind.NONE:
            return "none"
        case TargetKind.HEADS:
            return f"the columns {listing(targets.head_names)}"
        case TargetKind.MULTI_LABEL:
            return f"{targets.width:,} values for each sample"
        case TargetKind.FLOATS:
            return "a number for each sample"
        case TargetKind.CLASSES if targets.are_all_unlabelled():
            return "none"
    return "one class for each sample"
