"""Quick tests of what differs between systems. `make windows-check` runs them under Wine."""

import os
from pathlib import Path

import pytest

from lit_loaders.kernel.library import kernel, why_no_kernel
from lit_loaders.storage.stamps import stamp
from tests.support import Draws, Hooked, evaluated, files_of, joined, module, same, write_tar, write_zip

SPAWN = {"start_method": "spawn"}


def test_the_kernel_loads():
    assert kernel() is not None, why_no_kernel()


def test_a_spawned_worker_that_dies_is_replaced(tmp_path, caplog):
    marker = tmp_path / "died"

    def die_once(index):
        if index == 5 and not marker.exists():
            marker.touch()
            os._exit(3)

    data = module(train=Hooked(16, die_once), num_workers=1, pool=SPAWN)
    assert same(joined(data.train_dataloader()), joined(module(train=Draws(16)).train_dataloader()))
    assert "Hooked[5]" in caplog.text
    assert "exited with code 3" in caplog.text


def test_shared_memory_grows_while_a_spawned_worker_has_it_mapped(pets):
    assert same(evaluated(pets, image_size=400, num_workers=1, pool=SPAWN), evaluated(pets, image_size=400))


@pytest.mark.parametrize("separator", ["\\", "/"])
def test_a_table_and_an_archive_may_have_either_separator(pets, tmp_path, separator):
    files = {name.replace("/", separator): data for name, data in files_of(pets).items()}
    (pets / "relative.csv").write_text("path,label\n" + "".join(f"{name},{name[:3]}\n" for name in files))
    (tmp_path / "absolute.csv").write_text(
        "path,label\n" + "".join(f"{pets}{separator}{name},{name[:3]}\n" for name in files)
    )
    members = {f"train{separator}{name}": data for name, data in files.items()}
    zip_path = write_zip(tmp_path / "pets.zip", members)
    tar_path = write_tar(tmp_path / "pets.tar", members)
    expected = evaluated(pets / "relative.csv")
    assert expected[1].tolist() == [0] * 12 + [1] * 12 + [2] * 12
    for data in (tmp_path / "absolute.csv", zip_path / "train", f"{tar_path}/train", Path("..", "pets.zip", "train")):
        assert same(evaluated(data), expected)


def test_a_path_into_an_archive_has_its_stamp(tmp_path):
    archive = write_zip(tmp_path / "pets.zip", {"train/a": b""})
    assert stamp(f"{archive}/train/cat") == stamp(str(archive)) is not None
    assert stamp(f"{tmp_path}/missing/cat") is None
