import json
import shutil

import numpy as np
import pytest

from lit_loaders import FolderSource
from lit_loaders._base.notices import Notice
from lit_loaders.labels.multi_hot import MultiHot
from lit_loaders.labels.targets import Targets
from lit_loaders.sources.listing import Listing
from lit_loaders.storage import saved_index
from lit_loaders.storage.cache_folder import cache_root
from lit_loaders.storage.strings import StringArray
from tests.support import PROJECT, module


def test_a_listing_comes_back_from_the_cache_with_its_types():
    sparse = MultiHot.of(np.array([0, 1]), np.array([2, 0]), (2, 3))
    notices = [Notice.fault("odd", "It is odd.")]
    built = Listing(names=StringArray.of(["a", "é"]), targets=Targets(sparse), notices=notices, heads={"items": None})
    saved_index.saved_index("origin", "key", lambda _: built)
    loaded = saved_index.saved_index("origin", "key", lambda _: pytest.fail("It was built again."))
    assert loaded.names.tolist() == ["a", "é"]
    assert loaded.targets.array.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert loaded.notices == notices
    assert loaded.notices[0].level is notices[0].level
    assert loaded.heads == {"items": None}


@pytest.mark.linux
def test_indexes_and_layouts_of_other_code_are_not_used(pets, tmp_path, monkeypatch):
    def saved_files():
        module(pets).setup()
        return len(list(cache_root().rglob("*.json")))

    assert saved_files() == 2
    assert saved_files() == 2
    edited = shutil.copytree(
        PROJECT / "lit_loaders", tmp_path / "edited", ignore=shutil.ignore_patterns("*.so", "*.pyc")
    )
    monkeypatch.setattr(saved_index, "__file__", str(edited / "storage/saved_index.py"))
    monkeypatch.setattr(saved_index, "code_digest", saved_index.code_digest.__wrapped__)
    assert saved_files() == 2
    with (edited / "labels/cells.py").open("a") as file:
        file.write("# An edit that leaves the version number as it is.\n")
    assert saved_files() == 4


def test_an_index_that_names_a_foreign_class_is_built_again(pets):
    FolderSource(pets)
    (path,) = cache_root().rglob("*.json")
    header = json.loads(path.read_text())
    header["contents"] |= {"module": "argparse", "class": "Namespace"}
    path.write_text(json.dumps(header))
    assert len(FolderSource(pets)) == 36
    assert json.loads(path.read_text())["contents"]["class"] == "FolderListing"
