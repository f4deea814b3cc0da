"""The last step of a batch: its extras are added, and its members are given keys."""

from collections.abc import Mapping
from typing import Any

from lit_loaders._base.errors import UsageError, UsageTypeError


def formatted(batch: Any, extras: dict[str, Any] | None, keys: tuple[str, str] | None) -> Any:
    """The batch with `extras` as its last member, or as one dict with the images and labels under `keys`."""
    if keys is not None:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            found = f"{len(batch)} members" if isinstance(batch, tuple | list) else f"a {type(batch).__name__}"
            raise UsageTypeError(
                f"batch_keys names the images and the labels, but the Dataset or batch_transform gives {found}."
            )
        batch = dict(zip(keys, batch, strict=True))
    if extras is None:
        return batch
    if not isinstance(batch, Mapping):
        return (*batch, extras) if isinstance(batch, tuple | list) else (batch, extras)
    if shared := batch.keys() & extras.keys():
        raise UsageError(f"extras has {min(shared)!r}, and the Dataset or batch_transform gives that key already.")
    return {**batch, **extras}
