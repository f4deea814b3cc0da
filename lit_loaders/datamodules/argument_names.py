"""Tells the user our name for an argument that other loaders and DataModules call something else."""

from collections.abc import Collection, Iterable

from lit_loaders._base.errors import UsageTypeError
from lit_loaders._base.text import suggestion
from lit_loaders.discovery.vocabulary import exact_split

_USAGES = {
    "shuffle": "sampling='shuffle', which is the default, or sampling='sequential'",
    "sampler": "sampling=",
    "batch_sampler": "sampling=, such as Sampling(per_class=K). lit_loaders.DataLoader takes any batch sampler",
    "prefetch_factor": "pool={'look_ahead': BATCHES}",
    "multiprocessing_context": "pool={'start_method': NAME}",
    "generator": "seed=",
    "transform": "train_transform= and eval_transform=",
    "transforms": "train_transform= and eval_transform=",
    "dataset": "train=",
    "data_dir": "root=",
    "val_split": "valid_fraction=",
    "num_classes": "classes=",
}


def argument_meant_by(name: str) -> str | None:
    """Our argument for a name such as `val` or `test_transforms`, which consists of a split and perhaps one word."""
    first_word, _, rest = name.partition("_")
    split = exact_split(first_word)
    if split is None:
        return None
    if rest in ("transform", "transforms"):
        return "train_transform" if split == "train" else "eval_transform"
    if rest == "batch_size":
        return "batch_size" if split == "train" else "eval_batch_size"
    if rest in ("", "dataset", "ds", "set", "data", "df"):
        return split
    return None


def usage_for(name: str) -> str | None:
    """What to pass in the place of another library's argument, or None if this name is not known."""
    meant = argument_meant_by(name)
    if meant is None:
        return _USAGES.get(name)
    return f"{meant}="


def check_keywords(keywords: Iterable[str], arguments: Collection[str]) -> None:
    """Raises a UsageTypeError for a keyword that is none of ImageDataModule's arguments."""
    for name in keywords:
        if name in arguments:
            continue
        usage = usage_for(name)
        advice = suggestion(name, arguments) if usage is None else f"Pass {usage}."
        raise UsageTypeError(f"ImageDataModule got an unexpected keyword argument {name!r}. {advice}")
