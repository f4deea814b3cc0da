"""The text of `data.describe()`: each split's samples, labels and transform, and every guess about them."""

from collections.abc import Mapping, Sequence

from lit_loaders._base.errors import DataError
from lit_loaders._base.notices import Notice
from lit_loaders._base.splits import SPLITS
from lit_loaders._base.text import format_list, printable
from lit_loaders.catalog.catalog import Catalog, Stream
from lit_loaders.discovery.sources.manifest import ManifestSource
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.engine.snapshot import DataSnapshot
from lit_loaders.engine.trial import Trial, try_out
from lit_loaders.labels.targets import TargetKind
from lit_loaders.sources.dataset_files import why_opaque
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.transforms.base import Crop
from lit_loaders.transforms.crops import EvalCrop
from lit_loaders.transforms.normalization import describe_normalization
from lit_loaders.transforms.pipeline import View
from lit_loaders.transforms.step_log import StepTotals
from lit_loaders.transforms.steps import step_name

_MAX_ORIGINS = 3
_MAX_CLASS_NAMES = 10

# One indented line below a data set's heading. A Notice is shown as a warning.
_Detail = str | Notice


class Description(str):
    """A text that a prompt or a notebook shows without quotes. `notices` lists the warnings that it includes."""

    notices: Sequence[Notice] = ()

    def __repr__(self) -> str:
        return str(self)


class _Writer:
    """Collects the lines of a Description, and the notices among them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._notices: list[Notice] = []

    def add_details(self, details: Sequence[_Detail]) -> None:
        for detail in details:
            if isinstance(detail, Notice):
                self._notices.append(detail)
                self.lines.append(f"  Warning: {detail.text}")
            else:
                self.lines.append(f"  {detail}")

    def finish(self) -> Description:
        text = "\n".join(printable(line) for line in self.lines)
        description = Description(text or "There is no data.")
        description.notices = self._notices
        return description


def describe(snapshot: DataSnapshot, titles: Mapping[str, str] | None = None) -> Description:
    """Describes every split. `titles` gives some of them other headings than their names."""
    catalog = snapshot.catalog
    writer = _Writer()
    # Every split takes its classes from the training data, so one error may come up in all of them.
    shown_errors = set()
    for split in SPLITS:
        try:
            sets = list(zip(catalog.sets(split), snapshot.rules.of_sets(split), strict=False))
            label_notices = catalog.label_notices(split)
        except (DataError, FileNotFoundError) as error:
            if str(error) not in shown_errors:
                shown_errors.add(str(error))
                writer.lines += f"{split}: cannot be used: {error}".split("\n")
            continue
        title = (titles or {}).get(split, split)
        for data, preprocessing in sets:
            is_held_out = split == "valid" and catalog.hold_out_mask is not None
            writer.lines.append(f"{title}: {_heading(data, is_held_out)}")
            if isinstance(data, ConcatSource) and not is_held_out:
                writer.add_details(_label_details(data, catalog))
            trial = Trial(StepTotals())
            if isinstance(data, ConcatSource):
                trial = try_out(data, preprocessing, snapshot.config)
            writer.add_details(_transform_details(data, preprocessing, trial))
        writer.add_details(label_notices)
    if writer.lines:
        writer.lines += _class_lines(catalog)
    return writer.finish()


def why_not_fused(data: ConcatSource | Stream, preprocessing: Preprocessing) -> str:
    """The reason why a data set's crop is not fused with decoding, and the remedy. It is empty if the crop is fused.

    A transform that crops in its own code may be fused after all, which only running it can show.
    """
    if not isinstance(data, ConcatSource):
        return "an IterableDataset runs on a stock DataLoader. Pass its files instead"
    for part in data.parts:
        if part.reader_traits.is_opaque:
            return (
                f"{why_opaque(part.source)}, so it decodes the images itself. Let it return (encoded bytes, label), "
                "and pass its transform as train_transform"
            )
    if preprocessing.selected.dataset_transforms:
        reasons = [recipe.why_not_fused for recipe in preprocessing.dataset_recipes if recipe.why_not_fused]
        if reasons:
            return reasons[0]
        return "the Dataset's own transform needs each whole image. Pass it as train_transform or eval_transform"
    for recipe in preprocessing.pipeline.recipes:
        if recipe.why_not_fused:
            return recipe.why_not_fused
    return ""


def _heading(data: ConcatSource | Stream, is_held_out: bool) -> str:
    if not isinstance(data, ConcatSource):
        return f"a stream from {type(data).__name__}"
    origins = ", ".join(_origin(part) for part in data.parts[:_MAX_ORIGINS])
    if len(data.parts) > _MAX_ORIGINS:
        origins += f" and {len(data.parts) - _MAX_ORIGINS} more"
    relation = "held out of" if is_held_out else "from"
    return f"{len(data):,} samples {relation} {origins}"


def _origin(part: SourceSubset) -> str:
    if part.files:
        return f"{part.origin} (the files in {part.files.origin})"
    if isinstance(part.source, ManifestSource) and part.source.root:
        return f"{part.origin} (the files in {part.source.root})"
    return part.origin


def _label_details(data: ConcatSource, catalog: Catalog) -> list[_Detail]:
    """The kind and the origin of the labels, and each source's guesses, ignored files and warnings."""
    details: list[_Detail] = [_label_line(data)]
    for part in data.parts:
        layout = part.layout
        guesses = list(part.traits.guesses)
        left_out = [part.traits.left_out]
        notices = catalog.source_notices(part)
        if layout is not None:
            guesses = layout.guesses + guesses
            left_out.insert(0, format_list(layout.left_out))
            notices = layout.notices + notices
        details += [f"guess: {guess}" for guess in guesses]
        details += [f"left out: {files}" for files in left_out if files]
        details += notices
    return list(dict.fromkeys(details))


def _label_line(data: ConcatSource) -> str:
    kind = _label_kind(data)
    if kind is None:
        return "labels: none"
    origins = dict.fromkeys(part.traits.labels_from for part in data.parts if part.traits.labels_from)
    if not origins:
        return f"labels: {kind}"
    return f"labels: {kind}, from {' and '.join(list(origins)[:_MAX_ORIGINS])}"


def _label_kind(data: ConcatSource) -> str | None:
    """A phrase for the kind of the labels, or None if there are none."""
    targets = data.stored_targets
    match targets.kind:
        case TargetKind.NONE if any(part.runs_user_code for part in data.parts):
            return "whatever the data returns"
        case TargetKind.NONE:
            return None
        case TargetKind.CLASSES if targets.are_all_unlabelled():
            return None
        case TargetKind.HEADS:
            return f"the columns {format_list(targets.head_names)}"
        case TargetKind.MULTI_LABEL:
            return f"{targets.width:,} values for each sample"
        case TargetKind.FLOATS:
            return "a number for each sample"
    return "one class for each sample"


def _transform_details(data: ConcatSource | Stream, preprocessing: Preprocessing, trial: Trial) -> list[_Detail]:
    line = _transform_line(preprocessing)
    if trial.is_unchanged:
        line = "none. The Dataset's items are delivered unchanged"
    details: list[_Detail] = [f"transform: {line}"]
    reason = why_not_fused(data, preprocessing)
    is_opaque = isinstance(data, ConcatSource) and any(part.reader_traits.is_opaque for part in data.parts)
    if reason and (is_opaque or not trial.steps.are_fused):
        details.append(f"The crop is not fused: {reason}.")
    else:
        details.append("The crop is fused with decoding, which is the fast path.")
    details += trial.steps.describe()
    output = preprocessing.output
    if not output.workers_make_floats and not trial.is_unchanged:
        details.append(f"8-bit images are delivered with {describe_normalization(output.uint8_normalization)}.")
    if preprocessing.warning:
        details.append(preprocessing.warning)
    return details


def _transform_line(preprocessing: Preprocessing) -> str:
    pipeline = preprocessing.pipeline
    steps = "; ".join(_view_steps(view) for view in pipeline.views)
    if pipeline.has_views:
        steps = f"{len(pipeline.views)} views: {steps}"
    if preprocessing.selected.dataset_transforms:
        return f"the Dataset's own, then {steps}"
    if preprocessing.selected.is_from_dataset:
        return f"the Dataset's own: {steps}"
    return steps


def _view_steps(view: View) -> str:
    names = [step_name(step) for step in view.steps]
    if view.crop:
        sizes = " and later ".join(f"{height} x {width}" for height, width in view.sizes.values())
        names.insert(0, f"{type(view.crop).__name__} to {sizes}{_crop_remarks(view.crop, view.size(0))}")
    return ", ".join(names) or "none"


def _crop_remarks(crop: Crop, size: tuple[int, int]) -> str:
    """The ways in which a crop shows an image differently from the default crops, in brackets."""
    remarks = []
    if isinstance(crop, EvalCrop) and crop.stretches:
        remarks.append("the whole image, stretched" if crop.resize == size else "stretched")
    interpolation = getattr(crop, "interpolation", "bilinear")
    if interpolation != "bilinear":
        remarks.append(interpolation)
    if not remarks:
        return ""
    return f" ({', '.join(remarks)})"


def _class_lines(catalog: Catalog) -> list[str]:
    """A line with the class names, or one for each head."""
    try:
        class_map = catalog.class_map
    except (DataError, FileNotFoundError):  # the splits' lines have shown this error
        return []
    lines = []
    for head, names in (class_map.heads or {"": class_map.names}).items():
        if not names:
            continue
        title = "1 class" if len(names) == 1 else f"{len(names):,} classes"
        if head:
            title += f" in {head!r}"
        lines.append(f"{title}: {format_list(names, _MAX_CLASS_NAMES)}")
    return lines
