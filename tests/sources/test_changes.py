"""Storage never lies: data that changes while it is in use gives the old samples, or an error that says so."""

import errno
import http.server
import os
import random
import re
import shutil
import threading
import time

import filelock
import fsspec
import lmdb
import numpy as np
import pytest

from lit_loaders import ArchiveSource, ArraySource, DataError, FolderSource, LmdbSource, ManifestSource
from lit_loaders.packs import build
from tests.support import (
    KINDS,
    SOAK,
    combinations,
    encoded,
    evaluated,
    files_of,
    joined,
    make_folder,
    module,
    photo,
    same,
    write_lmdb,
    write_tar,
    write_zip,
)


def stored(kind, folder, root, command):
    """The images as one file of a kind: what to pass as data, and that file."""
    folder.mkdir()
    if kind == "pack":
        command("pack", root, folder / "a.arrow", "--raw", "--workers=0")
        return folder / "a.arrow", folder / "a.arrow"
    if kind == "npy":
        np.save(folder / "a.npy", evaluated(root)[0].numpy().transpose(0, 2, 3, 1).copy())
        return ArraySource(folder / "a.npy", np.arange(36) // 12), folder / "a.npy"
    data = KINDS[kind](folder, root)
    return data, next(data.glob("data[-.]*")) if data.is_dir() else data


@pytest.mark.soak
@pytest.mark.parametrize(
    ("kind", "workers"), combinations(["tar", "zip", "lmdb", "pack", "npy", "save_to_disk"], [0, 1])
)
@pytest.mark.parametrize("change", ["replaced", "overwritten", "cut", "deleted"])
def test_a_file_that_changes_gives_the_old_data_or_an_error(pets, tmp_path, command, kind, change, workers):
    data, file = stored(kind, tmp_path / "first", pets, command)
    other = stored(kind, tmp_path / "second", make_folder(tmp_path / "other", seed=1), command)[1]
    expected = list(module(valid=data).val_dataloader())
    loader = module(valid=data, num_workers=workers, on_error="skip", pool={"look_ahead": 0}).val_dataloader()
    list(loader)
    first = next(batches := iter(loader))
    if change == "replaced":
        other.replace(file)
    elif change == "overwritten":
        shutil.copyfile(other, file)
    elif change == "cut":
        os.truncate(file, 100)
    else:
        file.unlink()
    if kind in ("pack", "npy", "save_to_disk") and change in ("replaced", "deleted"):
        assert same([first, *batches], expected)
    else:
        with pytest.raises(DataError, match=r"first.* while it was in use"):
            next(batches)


@pytest.mark.parametrize("kind", ["tar", "lmdb", "pack", "npy", "save_to_disk"])
@pytest.mark.linux
def test_chmod_and_hard_links_are_no_change_but_a_copy_that_puts_the_mtime_back_is(pets, tmp_path, command, kind):
    data, file = stored(kind, tmp_path / "first", pets, command)
    loader = module(valid=data).val_dataloader()
    expected, before = list(loader), file.stat()
    file.chmod(0o660)
    os.link(file, tmp_path / "snapshot")
    assert same(list(loader), expected)
    time.sleep(0.02)
    with file.open("r+b") as opened:
        opened.seek(before.st_size // 2)
        opened.write(b"other bytes")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DataError, match="has changed while it was in use"):
        list(loader)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.linux
def test_numpys_own_map_is_watched_too(tmp_path, order):
    np.save(tmp_path / "a.npy", np.zeros((4, 8, 8, 3), np.uint8, order))
    loader = module(valid=ArraySource(np.load(tmp_path / "a.npy", mmap_mode="r"), [0, 1, 0, 1])).val_dataloader()
    time.sleep(0.02)
    np.save(tmp_path / "a.npy", np.ones((4, 8, 8, 3), np.uint8, order))
    with pytest.raises(DataError, match="has changed while it was in use"):
        list(loader)


def test_over_http_a_brief_fault_passes_and_a_new_date_is_a_change(pets, tmp_path):
    served = {"bytes": KINDS["tar"](tmp_path, pets).read_bytes(), "date": "Mon, 05 Jan 2026 10:00:00 GMT", "faults": 0}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if served["faults"]:
                served["faults"] -= 1
                self.send_error(503)
                return
            body = served["bytes"][int(span[1]) : int(span[2]) + 1] if span else served["bytes"]
            self.send_response(206 if span else 200)
            self.send_header("Content-Length", len(body))
            self.send_header("Last-Modified", served["date"])
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        source = ArchiveSource(f"http://127.0.0.1:{server.server_port}/a.tar")
        first, served["faults"] = source[0], 2
        assert source[0] == first
        assert served["faults"] == 0
        served["date"] = "Tue, 06 Jan 2026 10:00:00 GMT"
        if "Last-Modified" in fsspec.filesystem("http").info(source.origin):  # older releases drop that header
            with pytest.raises(DataError, match="has changed"):
                source[0]
        server.shutdown()


@pytest.mark.linux
def test_an_lmdb_that_ends_in_free_pages_is_whole(tmp_path):
    short = 0
    for seed in range(12):
        dice, path = random.Random(seed), tmp_path / f"db{seed}"
        with lmdb.open(str(path), map_size=1 << 28, sync=False) as database:
            for step in range(4):
                with database.begin(write=True) as transaction:
                    keys = [b"ant/%d_%d.png" % (step, number) for number in range(40)]
                    for key in keys:
                        transaction.put(key, b"\x89PNG" + bytes(dice.choice([100, 20_000])))
                    for key in dice.sample(keys, 30):
                        transaction.delete(key)
            short += (path / "data.mdb").stat().st_size < (database.info()["last_pgno"] + 1) * database.stat()["psize"]
        assert len(LmdbSource(path)) == 40
    assert short


@pytest.mark.linux
def test_a_dangling_test_link_does_not_stop_training(tmp_path):
    make_folder(tmp_path / "root/train")
    (tmp_path / "root/test").symlink_to(tmp_path / "absent")
    data = module(tmp_path / "root")
    data.setup("fit")
    assert next(iter(data.train_dataloader()))
    with pytest.raises(FileNotFoundError, match=r"test is a link to .*absent"):
        data.test_dataloader()


def test_a_remote_tar_that_is_replaced_is_an_error(pets, tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/a.tar"
    store.pipe(url, KINDS["tar"](tmp_path, pets).read_bytes())
    next(batches := iter(module(valid=url).val_dataloader()))
    store.pipe(url, KINDS["tar"](tmp_path, make_folder(tmp_path / "other", seed=1)).read_bytes())
    with pytest.raises(DataError, match="has changed while it was in use"):
        next(batches)


@pytest.mark.linux
def test_a_half_copied_lmdb_is_named(pets, tmp_path):
    database = KINDS["lmdb"](tmp_path, pets)
    os.truncate(database / "data.mdb", (database / "data.mdb").stat().st_size // 8192 * 4096)
    with pytest.raises(DataError, match="db is cut off"):
        evaluated(database)


@pytest.mark.parametrize("split", ["train", "valid"])
def test_a_folder_that_is_away_while_the_cache_is_built_is_not_lost(pets, tmp_path, monkeypatch, split):
    def everything(**settings):
        data = module(**{split: pets}, on_error="skip", **settings)
        return joined(data.train_dataloader() if split == "train" else data.val_dataloader())

    def fill_during_outage(*arguments):
        (pets / "bee").rename(tmp_path / "away")
        fill(*arguments)
        (tmp_path / "away").rename(pets / "bee")

    fill = build._fill
    monkeypatch.setattr(build, "_fill", fill_during_outage)
    assert same(everything(cache="raw"), everything())
    assert same(everything(cache="raw", num_workers=1), everything())


def test_a_pack_of_its_own_never_stores_a_failure_to_read(pets, tmp_path, monkeypatch, command):
    fill = build._fill
    monkeypatch.setattr(build, "_fill", lambda *given: shutil.rmtree(pets / "bee") or fill(*given))
    assert "bee/00.jpg" in command("pack", pets, tmp_path / "a.arrow", "--skip-bad", "--workers=0", status=2)
    assert not (tmp_path / "a.arrow").exists()


@pytest.mark.linux
def test_a_link_whose_target_is_missing_is_named_and_noticed_when_it_returns(pets, tmp_path, caplog):
    (pets / "dog").symlink_to(tmp_path / "mount/dog")
    assert module(pets).classes == ["ant", "bee", "cat"]
    assert "target is missing: 'dog -> " in caplog.text
    make_folder(tmp_path / "mount", ["dog"])
    assert module(pets).classes == ["ant", "bee", "cat", "dog"]
    make_folder(tmp_path / "root/train")
    (tmp_path / "root/val").symlink_to(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"val is a link to .*absent"):
        module(tmp_path / "root").setup()


@pytest.mark.parametrize("as_file", [True, False])
def test_the_caches_of_two_label_columns_live_side_by_side(pets, tmp_path, as_file):
    rows = [{"path": str(pets / name), "kind": name[:3], "parity": "ab"[int(name[5]) % 2]} for name in files_of(pets)]
    (tmp_path / "a.csv").write_text("path,kind,parity\n" + "".join(",".join(row.values()) + "\n" for row in rows))
    for label, classes in [("kind", 3), ("parity", 2)] * 2:
        source = ManifestSource(tmp_path / "a.csv" if as_file else rows, label=label)
        assert len(joined(module(train=source, cache="raw").train_dataloader())[1].unique()) == classes
    assert len(list(tmp_path.glob("cache/packs/*.arrow"))) == 2


@pytest.mark.slow
def test_deleting_the_cache_under_fresh_interpreters_does_no_harm_or_says_why(pets, tmp_path):
    evaluated(pets, cache="raw")  # builds the pack without the wait for an interpreter
    settings = {"num_workers": 1, "persistent_workers": False, "pool": {"start_method": "forkserver"}}
    plain, cached = (module(valid=pets, cache=cache, **settings) for cache in (None, "raw"))
    loaders = plain.val_dataloader(), cached.val_dataloader()
    shutil.rmtree(tmp_path / "cache")
    assert same(joined(loaders[0]), evaluated(pets))
    with pytest.raises(RuntimeError, match=r"arrow was deleted while it was in use.*data\.close\(\)"):
        joined(loaders[1])
    cached.close()
    cached.num_workers = 0
    assert same(joined(cached.val_dataloader()), evaluated(pets))


@pytest.mark.parametrize("workers", [0, 2])
def test_chained_urls_each_give_their_own_file(pets, tmp_path, workers):
    import datasets

    images = {name: encoded(photo(number), "PNG") for number, name in enumerate(["cats", "dogs"])}
    urls = [f"zip://1.png::{write_zip(tmp_path / f'{name}.zip', {'1.png': data})}" for name, data in images.items()]
    urls.append(f"simplecache::file://{pets}/ant/00.jpg")
    expected = evaluated([(data, 0) for data in (*images.values(), (pets / "ant/00.jpg").read_bytes())])
    rows = datasets.Dataset.from_dict({"image": urls, "label": [0] * 3}).cast_column("image", datasets.Image())
    assert same(evaluated(rows, num_workers=workers), expected)
    assert same(evaluated([(url, 0) for url in urls], num_workers=workers), expected)


def test_a_chained_url_may_name_a_folder_or_shards(pets, tmp_path):
    archive = write_zip(tmp_path / "a.zip", {f"pets/{name}": data for name, data in files_of(pets).items()})
    KINDS["braces"](tmp_path, pets)
    for url in (f"zip://pets::{archive}", f"simplecache::file://{pets}", f"simplecache::file://{tmp_path}/shard-*.tar"):
        assert same(evaluated(url), evaluated(pets)), url


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("a.jpg a.cls b.jpg b.cls a.jpg a.cls b.png b.cls", [1, 3, 5, 7]),
        ("a.jpg a.cls a.jpg a.cls", [1, 3]),
        ("a.cls a.jpg a.cls a.jpg", [0, 2]),
        ("a.jpg b.jpg a.cls b.cls", [2, 3]),
        ("a.jpg a.cls b.jpg b.cls a.cls", [4, 3]),
    ],
)
def test_consecutive_members_of_a_shard_are_a_sample(tmp_path, names, labels):
    for place, name in enumerate(names.split()):
        write_tar(tmp_path / "a.tar", {name: b"%d" % place if "cls" in name else encoded(photo(place))}, "a")
    assert evaluated(tmp_path / "a.tar")[1].tolist() == labels


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tar", "folder", "lmdb", "cached folder"])
@pytest.mark.soak
@pytest.mark.linux
def test_descriptors_do_not_grow_with_the_number_of_sources(tmp_path, kind):
    import resource

    count = 300 if SOAK else 100
    image = encoded(photo(0, 8, 8))
    sources = []
    for number in range(count):
        members = {f"{number % 2}/{number}.jpg": image}
        if "folder" in kind:
            sources.append(make_folder(tmp_path / str(number), [str(number % 2)], 1))
        else:
            sources.append((write_tar if kind == "tar" else write_lmdb)(tmp_path / f"{number}.{kind}", members))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + count * 9 // 10, limits[1]))
    try:
        settings = {"cache": "raw"} if kind == "cached folder" else {"num_workers": 1}
        assert evaluated(sources, **settings)[1].tolist() == [0, 1] * (count // 2)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_cache_folder_without_locks_spares_indexes_and_packs_of_their_own(pets, tmp_path, monkeypatch, command):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.BaseFileLock, "acquire", refuse)
    command("pack", pets, tmp_path / "a.arrow", "--raw", "--workers=0")
    assert same(evaluated(tmp_path / "a.arrow"), evaluated(pets))
    with pytest.raises(OSError, match=r"no file locks.*LIT_LOADERS_CACHE"):
        evaluated(pets, cache="raw")


def test_a_file_system_without_inode_numbers(pets, monkeypatch):
    class WithoutInode:
        st_ino = 0

        def __init__(self, status):
            self.status = status

        def __getattr__(self, name):
            return getattr(self.status, name)

    (pets / "ant/loop").symlink_to(pets)
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda *given, **options: WithoutInode(stat(*given, **options)))
    assert len(FolderSource(pets)) == 36
