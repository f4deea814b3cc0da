"""`lit-loaders cache`: lists or clears the saved indexes and packs."""

import argparse

from lit_loaders._base.text import printable
from lit_loaders.storage.cache_folder import cache_root
from lit_loaders.tools.cache import list_entries, remove_entry


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "clear":
        _clear()
    else:
        _list()
    return 0


def _list() -> None:
    total_bytes = 0
    for entry in list_entries():
        if entry.files:
            remark = " (unfinished)" if entry.is_unfinished else ""
            _print_size(entry.size_bytes, f"{entry.kind:<8} {entry.origin}{remark}")
            total_bytes += entry.size_bytes
    _print_size(total_bytes, f"in {cache_root()}")


def _clear() -> None:
    removed_bytes = 0
    for entry in list_entries():
        if remove_entry(entry):
            removed_bytes += entry.size_bytes
        else:
            print(printable(f"Kept, because it is being built: {entry.origin}"))
    _print_size(removed_bytes, f"removed from {cache_root()}")


def _print_size(size_bytes: int, text: str) -> None:
    print(printable(f"{size_bytes / 1e6:>10,.1f} MB  {text}"))
