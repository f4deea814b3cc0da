"""The last step of a batch: adds its extras, and turns it into a dict if `batch_keys` is set."""

from collections.abc import Mapping
from typing import Any

from lit_loaders._base.errors import UsageError, UsageTypeError


def formatted(batch: Any, extras: dict[str, Any] | None, keys: tuple[str, str] | None) -> Any:
    """The batch with `extras` as its last member, or as one dict with the images and labels under `keys`."""
    if keys is not None:
        batch = _as_dict(batch, keys)
    if extras is None:
        return batch
    if isinstance(batch, tuple | list):
        return (*batch, extras)
    if not isinstance(batch, Mapping):
        return batch, extras
    shared_keys = batch.keys() & extras.keys()
    if shared_keys:
        raise UsageError(f"extras has {min(shared_keys)!r}, and the Dataset or batch_transform gives that key already.")
    return {**batch, **extras}


def _as_dict(batch: Any, keys: tuple[str, str]) -> dict[str, Any]:
    if not isinstance(batch, tuple | list):
        actual = f"a {type(batch).__name__}"
    elif len(batch) != 2:
        actual = f"{len(batch)} members"
    else:
        return dict(zip(keys, batch, strict=True))
    raise UsageTypeError(
        f"batch_keys names the images and the labels, but the Dataset or batch_transform gives {actual}."
    )
