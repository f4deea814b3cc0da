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
    if rest in ("", "dataset", "set", "data"):
        return split
    return None


def check_keywords(keywords: Iterable[str], arguments: Collection[str]) -> None:
    """Raises a UsageTypeError for a keyword that is none of ImageDataModule's arguments."""
    for name in keywords:
        if name in arguments:
            continue
        meant = argument_meant_by(name)
        if name in _USAGES:
            advice = f"Pass {_USAGES[name]}."
        elif meant is not None:
            advice = f"Pass {meant}=."
        else:
            advice = suggestion(name, arguments)
        raise UsageTypeError(f"ImageDataModule got an unexpected keyword argument {name!r}. {advice}")
