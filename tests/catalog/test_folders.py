import multiprocessing
import os
import shutil
import sys
import unicodedata
from pathlib import Path

import pytest
from torchvision.datasets import ImageFolder

from lit_loaders import DataError, FolderSource
from lit_loaders.sources import files
from tests.support import joined, make_folder, module, photo


@pytest.fixture
def scans(monkeypatch, tmp_path):
    """Counts the walks of all processes."""
    walk, record = files._walk, tmp_path / "scans"
    record.mkdir()
    monkeypatch.setattr(files, "_walk", lambda *given: (record / os.urandom(8).hex()).touch() or walk(*given))
    return lambda: len(os.listdir(record))


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training", "VALIDATION", "Testing")])
def test_split_folders_share_trains_numbers(tmp_path, names):
    for name, classes in zip(names, ("abc", "bc", "c"), strict=True):
        make_folder(tmp_path / "root" / name, classes, 2)
    data = module(tmp_path / "root", valid_fraction=0.5)
    assert data.classes == list("abc")
    assert data.num_classes == 3
    assert joined(data.val_dataloader())[1].tolist() == [1, 1, 2, 2]
    assert joined(data.test_dataloader())[1].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ({"train": "a", "val": "a", "valid": "a"}, "'val' and 'valid'"),
        ({"train": "a", "valid": "az"}, "class 'z'"),
        ({"train": "a", "test": "az"}, "class 'z'"),
        ({"test": "a", "cats": "a"}, "no train"),
    ],
)
def test_a_contradictory_layout_is_an_error(tmp_path, folders, message):
    for name, classes in folders.items():
        make_folder(tmp_path / "root" / name, classes, 1)
    with pytest.raises(DataError, match=message):
        module(tmp_path / "root").setup()


def test_split_folders_are_never_taken_for_classes(tmp_path):
    for name in ("train", "val"):
        make_folder(tmp_path / "root" / name, "a", 1)
    with pytest.raises(DataError, match="root="):
        module(train=tmp_path / "root").setup()


def test_clutter_is_ignored_and_the_rest_gets_one_line(pets, caplog):
    for name in (
        ".ipynb_checkpoints/a.jpg",
        "__MACOSX/a.jpg",
        "ant/._a.jpg",
        "ant/@eaDir/a.jpg",
        "bee/Thumbs.db",
        ".DS_Store",
    ):
        (pets / name).parent.mkdir(exist_ok=True)
        (pets / name).touch()
    assert len(module(pets).sample_names("train")) == 36
    assert not caplog.records
    (pets / "empty").mkdir()
    (pets / "ant/notes.txt").touch()
    photo(0).save(pets / "loose.jpg")
    data = module(pets)
    assert data.classes == ["ant", "bee", "cat"]
    assert len(data.sample_names("train")) == 36
    (line,) = caplog.messages
    assert "notes.txt" in line
    assert "'empty'" in line
    assert "1 image(s) outside" in line


def test_order_is_torchvisions_unless_classes_sets_it(tmp_path):
    root = make_folder(tmp_path / "root", ["1", "2", "10", "10/z", "B", "a"], 2)
    assert module(root).sample_names("train") == [Path(path).as_posix() for path, _ in ImageFolder(root).samples]
    assert module(root).classes == ImageFolder(root).classes
    assert joined(module(valid=root, classes=[1, 2, 10, "a", "B"]).val_dataloader())[1].tolist() == [
        0,
        0,
        2,
        2,
        2,
        2,
        1,
        1,
        4,
        4,
        3,
        3,
    ]


@pytest.mark.linux
def test_unusual_names_links_and_loops(tmp_path, pets):
    train, valid = (
        tmp_path / "root" / split / unicodedata.normalize(form, "café")
        for split, form in (("train", "NFC"), ("val", "NFD"))
    )
    for folder in (train / "deep er", valid):
        folder.mkdir(parents=True)
        for name in ("a b.JPG", "猫.jpeg", "c.jfif", os.fsdecode(b"\xff.jpg")):
            shutil.copy(pets / "ant/00.jpg", folder / name)
    (train / "loop").symlink_to(train.parent)
    (train / "above").symlink_to(tmp_path / "root")
    (train / "link.jpg").symlink_to(pets / "ant/01.jpg")
    (train.parent / "bee").symlink_to(pets / "bee")
    data = module(tmp_path / "root", drop_last=False, num_workers=1)
    assert data.classes == ["bee", "café"]
    assert joined(data.train_dataloader())[1].bincount().tolist() == [12, 5]
    assert joined(data.val_dataloader())[1].tolist() == [1] * 4


def test_folders_without_classes_are_unlabelled(pets):
    data = module(train=pets, test=pets / "ant", predict=make_folder(pets.parent / "new", ["monday"], 3))
    assert joined(data.test_dataloader())[1].tolist() == [-1] * 12
    assert joined(data.predict_dataloader())[1].tolist() == [-1] * 3
    assert data.sample_names("test") == sorted(map(Path.as_posix, (pets / "ant").iterdir()))


def test_a_missing_empty_or_flat_root_says_what_was_expected(tmp_path, pets):
    with pytest.raises(FileNotFoundError, match=r"pest does not exist.*pets.*folder per class"):
        module(tmp_path / "pest").setup()
    with pytest.raises(DataError, match=r"nothing at all.*folder per class"):
        module(tmp_path / "cwd").setup()
    with pytest.raises(DataError, match=r"12 images and no labels"):
        module(pets / "ant").setup()


def test_nothing_is_written_beside_the_data_even_without_a_cache_folder(pets, monkeypatch):
    before = sorted(pets.parent.glob("pets*/**/*"))
    list(module(pets, cache="disk").train_dataloader())
    monkeypatch.setenv("LIT_LOADERS_CACHE", str(pets / "ant/00.jpg/impossible"))
    assert len(list(module(pets).train_dataloader())) == 9
    assert sorted(pets.parent.glob("pets*/**/*")) == before


def test_one_scan_is_saved_and_changes_are_noticed(pets, scans):
    assert len(FolderSource(pets)) == 36
    assert len(FolderSource(pets)) == 36
    assert scans() == 1
    times = os.stat(pets / "bee")
    photo(0).save(pets / "bee/new.jpg")
    if sys.platform != "win32":  # Windows keeps no time that such a tool cannot restore
        os.utime(pets / "bee", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert len(FolderSource(pets)) == 37
    shutil.rmtree(pets / "cat")
    assert FolderSource(pets).classes == ["ant", "bee"]


@pytest.mark.linux
def test_jobs_that_start_together_scan_once(pets, scans):
    jobs = [multiprocessing.get_context("fork").Process(target=FolderSource, args=(pets,)) for _ in range(4)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0] * 4
    assert scans() == 1


@pytest.mark.linux
def test_a_killed_build_or_a_cut_index_leaves_nothing_broken(pets, tmp_path):
    def die_while_saving():
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        FolderSource(pets)

    job = multiprocessing.get_context("fork").Process(target=die_while_saving)
    job.start()
    job.join()
    assert job.exitcode == -9
    assert len(FolderSource(pets)) == 36
    for pattern in ("*.arrays", "*.json"):
        (path,) = (tmp_path / "cache/indexes").glob(pattern)
        os.truncate(path, 50)
        assert FolderSource(pets).name(35) == str(pets / "cat/11.jpg")


def test_groups_can_come_from_file_names(pets):
    data = module(pets, valid_fraction=0.25, groups=r"(\d+)\.jpg")
    train, valid = ({name[-6:] for name in data.sample_names(split)} for split in ("train", "valid"))
    assert len(valid) == 3
    assert not train & valid


@pytest.mark.parametrize("settings", [{"valid_fraction": 0.3}, {"fold": 1, "num_folds": 3}])
def test_integer_groups_give_the_hold_out_of_the_same_groups_as_text(pets, settings):
    groups = [(number // 2 - 4) ** 3 for number in range(36)]
    of_integers = module(pets, groups=groups, **settings)
    of_text = module(pets, groups=list(map(str, groups)), **settings)
    assert list(of_integers.sample_names("valid")) == list(of_text.sample_names("valid"))
