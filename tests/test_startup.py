"""Imports are sped up by pausing the garbage collector, which must then go on working."""

import gc
import sys
import weakref

import pytest

from lit_loaders._base.startup import long_lived_imports


class Cycle:
    def __init__(self):
        self.itself = self


def test_an_import_is_frozen_and_the_collector_comes_back_even_after_an_error(tmp_path, monkeypatch):
    (tmp_path / "many_lists.py").write_text("LISTS = [[] for _ in range(5000)]")
    monkeypatch.syspath_prepend(tmp_path)
    frozen = gc.get_freeze_count()
    with pytest.raises(ImportError), long_lived_imports():
        import many_lists  # noqa: F401

        assert not gc.isenabled()
        import no_such_module  # noqa: F401
    assert gc.isenabled()
    assert gc.get_freeze_count() > frozen + 4000
    del sys.modules["many_lists"]


def test_garbage_is_still_collected_after_a_block_that_imports_nothing():
    garbage = weakref.ref(Cycle())
    with long_lived_imports():
        pass
    gc.collect()
    assert garbage() is None
