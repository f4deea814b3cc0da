"""Support for the pickles, configs and checkpoints that earlier releases stored. Nothing else belongs here.

The first release is commit 9dd0651, and the second is a135c22. Both have the version number 0.1.0.
"""

import functools
import importlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from lit_loaders._base.notices import Notice

# Old modules and classes that pickles and saved configs name, and their present places within this package.
MOVED = {
    "cli.classifier": "classifier.module",
    "datamodules.preprocessor": "engine.preprocessor",
    "datamodules.snapshot": "engine.snapshot",
    "errors": "_base.errors",
    "loading.device:PixelFormat": "_compat:PixelFormat",
    "mapped_files": "storage.mapped_files",
    "options": "_base.options",
    "sources.archive_storage": "storage.archives",
    "sources.archives": "discovery.sources.archive",
    "sources.base:StringArray": "storage.strings:StringArray",
    "sources.base:Strings": "storage.strings:StringArray",
    "sources.choices": "sources.calls",
    "sources.huggingface": "discovery.sources.huggingface",
    "sources.lmdb": "discovery.sources.lmdb",
    "sources.lmdb:_Handle": "storage.lmdb:LmdbHandle",
    "sources.manifest": "discovery.sources.manifest",
    "sources.manifest.columns": "discovery.manifests.columns",
    "sources.manifest.indexing": "discovery.manifests.indexing",
    "sources.manifest.source": "discovery.sources.manifest",
    "sources.storage": "storage.files",
    "sources.targets": "labels.multi_hot",
    "stamps": "storage.stamps",
}
_PACKAGE = "lit_loaders."


class OldModuleImporter:
    """The import hook for the modules in MOVED that no longer exist."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves the empty module to Python."""

    def exec_module(self, module: ModuleType) -> None:
        serve_old_names(module.__name__)


def serve_old_names(module: str) -> None:
    """Makes a module look up the names that it lacks in MOVED. A module that has lost a pickled class calls this."""
    vars(sys.modules[module])["__getattr__"] = functools.partial(_find_moved, module.removeprefix(_PACKAGE))


def _find_moved(module: str, name: str) -> Any:
    place = MOVED.get(f"{module}:{name}") or MOVED.get(module)
    if place is None or name.startswith("__"):
        raise AttributeError(f"module {_PACKAGE + module!r} has no attribute {name!r}")
    new_module, _, new_name = place.partition(":")
    return getattr(importlib.import_module(_PACKAGE + new_module), new_name or name)


# Pickles


def upgrade_source_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a source, or of the Part that opens one, from a pickle of any release."""
    state = dict(state)
    if "notes" in state:
        state["notices"] = [_as_notice(note) for note in state.pop("notes")]
    if state.get("labels_from") == "the names of the class folders":
        state["labels_are_folders"] = True
    # In a ManifestSource, `_table` held a request and a dict. In a HuggingFaceSource it is still the dataset.
    if isinstance(state.get("_table"), tuple):
        request, facts = state.pop("_table")
        state["_request"] = request
        state["_path_column"] = facts["path_column"]
        state["_paths_digest"] = facts["paths"]
    if "_blob" in state:  # a ParquetSource had one blob for all of its files
        state["_blobs"] = [(state.pop("_blob"), state.pop("_blob_version"))]
        state["_first_samples"] = [0]
    return state


def _as_notice(note: str) -> Notice:
    if note.endswith("list all the classes in classes=[...]."):
        return Notice.warning("sparse-class-indices", note)
    return Notice.warning("labels", note)


def storage_options_in(state: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a Storage that the first release pickled."""
    return dict(state.get("_options", {}))


def upgrade_datamodule_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of an ImageDataModule, from a pickle of any release."""
    if "_lifecycle" in state:
        return state
    # The first release had no Seed and no FromCheckpoint.
    seed = importlib.import_module("lit_loaders.loading.state").Seed(state["seed"], state["_default_seed"])
    saved = _find_moved("datamodules.snapshot", "FromCheckpoint")(state["_saved_classes"])
    return state | {"classes": state["_given_classes"], "_lifecycle": (seed, saved), "_initial": {}, "_call": {}}


class PixelFormat(NamedTuple):
    """The forerunner of OutputSpec in the second release's Preprocessor."""

    normalization: Any
    channels_last: bool = True


def upgrade_preprocessor_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a served model's `preprocess`, from a pickle of any release."""
    if "_pixel_format" not in state:
        return state
    output_spec = importlib.import_module("lit_loaders.transforms.output").OutputSpec
    return {
        "_pipeline": state["_pipeline"],
        "_storage_options": state["_storage_options"],
        "_output": output_spec(uint8_normalization=state["_pixel_format"].normalization, channels_last=False),
        "_dataset_transforms": state["_own_transforms"],
        "_reads_as_torchvision": state["_is_torchvisions"],
        "_ignores_exif": state["_reads_as_stored"],
    }


# Configs of release 0.1

# Marks a DataModule whose arguments came from such a config. It is stored among the names of the arguments that were
# not given, in pickles and checkpoints too.
FROM_OLD_CONFIG = "from a config"
# Arguments that are always plain values, so that every config and `hparams` of release 0.1 has them all.
_IN_EVERY_CONFIG = frozenset(
    {
        "batch_size",
        "drop_last",
        "eval_batch_size",
        "fold",
        "image_size",
        "mean",
        "normalize",
        "num_folds",
        "on_error",
        "persistent_workers",
        "pin_memory",
        "seed",
        "skip_budget",
        "split_seed",
        "std",
        "strict_resume",
        "timeout",
        "valid_fraction",
    }
)


def is_whole_config(arguments: Iterable[str]) -> bool:
    """Whether a DataModule's arguments come from a config of any release, which lists them all."""
    return _IN_EVERY_CONFIG.issubset(arguments)


def is_old_config(arguments: Mapping[str, Any], optional: frozenset[str]) -> bool:
    """Whether a DataModule's arguments come from a config of release 0.1, which had no value for "not given".

    Such a config lists every argument, and has the default value for each `optional` one that the user did not set.
    Later configs have None there.
    """
    if not is_whole_config(arguments):
        return False
    return all(arguments[name] is not None for name in optional & arguments.keys())


# Checkpoints

# This key is in every state since the second release, which began to recognise a Dataset's own transform.
SECOND_RELEASE_KEY = "knows_recipes"


def is_first_release_state(state: Mapping[str, Any]) -> bool:
    return SECOND_RELEASE_KEY not in state


def first_release_held_out_others(parts: Sequence[Any], fold: int | None) -> bool:
    """Whether the first release held out other samples of these SourceSubsets. A resumed run keeps its hold-out.

    That release could not stratify a Dataset without `targets`, and did not use a fold column.
    """
    if any(part.files for part in parts):
        return True
    return fold is not None and any(part.traits.folds is not None for part in parts)


def with_first_release_state_key(state_key: str, callback: object) -> str:
    """The key of a ModelCheckpoint subclass's state. The first release saved last.ckpt with the base class."""
    return state_key.replace(type(callback).__name__, "ModelCheckpoint")


def eval_crop_as_first_release_saved_it(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An EvalCrop's saved fields without its class name. The first release saved no other crop, and so named none."""
    return {name: value for name, value in fields.items() if name != "_target_"}


# Strides


def first_release_took_over_closing_steps(
    transform: Any, *, starts_with_resize: bool, is_resize_random_crop: bool
) -> bool:
    """Whether the first release normalised in place of a fused recipe's closing steps.

    It did so for a list or Compose of torchvision's steps that began with Resize or RandomResizedCrop, unless a
    RandomCrop followed the Resize.
    """

    def is_plain_torchvision(step: Any) -> bool:
        name = type(step).__name__
        if name in ("list", "tuple", "Compose"):
            members = getattr(step, "transforms", step)
            return all(is_plain_torchvision(member) for member in members)
        library = type(step).__module__.partition(".")[0]
        return library == "torchvision" and name not in ("Lambda", "ImageClassification", "ToPureTensor")

    return starts_with_resize and is_plain_torchvision(transform) and not is_resize_random_crop


# Crop boxes


def delegate_name(transform: Any) -> str | None:
    """Returns NAME if the whole body of a transform's `forward` or `__call__` is `return self.NAME(image)`.

    Release 0.1 drew the crop boxes of such a wrapper itself. The wrapper is taken apart so that a seed keeps its boxes.
    """

    # Bytecode holds no names, so this matches a method with any names for the attribute and the argument.
    def template(self: Any, image: Any) -> Any:
        return self.transform(image)

    torch = importlib.import_module("torch")
    method_name = "forward" if isinstance(transform, torch.nn.Module) else "__call__"
    method = getattr(type(transform), method_name, None)
    code = getattr(method, "__code__", None)
    if code is None or code.co_code != template.__code__.co_code:
        return None
    return str(code.co_names[0])


# Cache keys

_LATER_MANIFEST_OPTIONS = ("fold", "replace", "sheet", "encoding")


def manifest_options_in_cache_key(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a manifest that name its cached pack. Unused ones that the first release lacked are left out."""
    return {name: value for name, value in options.items() if value is not None or name not in _LATER_MANIFEST_OPTIONS}
