"""The requests and the bytes that remote data takes, and the changes that are noticed."""

import os
import shutil
import sys
import threading
import time

import fsspec
import pytest

from benchmarks.server import Handler, Server
from lit_loaders import ArchiveSource, DataError, Sampling
from lit_loaders.pool.pool import Pool
from tests.support import evaluated, files_of, hugging_face, joined, module, same, write_tar

SMALL_BLOCKS = Sampling(blocks=True, run_length=4, window=8)


def epoch(**settings):
    return joined(module(seed=0, **settings).train_dataloader())


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("path", ["pets", "tars", "tars/{0..3}.tar", "tars/*.tar"])
@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_a_sample_takes_one_request(bucket, server, remote, path):
    loader = module(seed=0, **remote(path)).train_dataloader()
    before = server.counts()
    assert same(joined(loader), epoch(train=bucket / path))
    assert server.counts().since(before).requests == 36


@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_tars_are_fetched_once_for_their_index_and_never_again(bucket, server, remote):
    module(**remote("tars")).train_dataloader()
    first = server.counts()
    assert first.bytes <= 1.1 * size_of(bucket / "tars")
    module(**remote("tars")).train_dataloader()
    assert server.counts().since(first).bytes <= 8192


def test_a_second_start_on_many_shards_takes_few_requests(bucket, server):
    for number in range(4, 40):
        shutil.copy(bucket / "tars/0.tar", bucket / f"tars/{number}.tar")
    for _ in range(2):
        before = server.counts()
        assert len(module("s3://bucket/tars", storage_options=server.s3_options).train_dataloader()) == 90
    assert server.counts().since(before).requests <= 10


def test_finished_shards_are_kept_when_the_index_fails(server, remote):
    server.fault = lambda method, name: 401 if method == "GET" and name.endswith("3.tar") else None
    with pytest.raises(OSError, match=r"3\.tar gave status 401"):
        module(**remote("tars")).train_dataloader()
    fetched = set()
    server.fault = lambda method, name: fetched.add(name) if method == "GET" else None
    module(**remote("tars")).train_dataloader()
    assert "bucket/tars/3.tar" in fetched
    assert not fetched & {"bucket/tars/1.tar", "bucket/tars/2.tar"}


@pytest.mark.parametrize("sampling", ["shuffle", SMALL_BLOCKS])
@pytest.mark.parametrize("change", ["replaced", "emptied", "deleted"])
@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_a_shard_that_changes_is_never_skipped_or_misread(bucket, remote, sampling, change):
    loader = module(**remote("tars"), sampling=sampling, on_error="skip").train_dataloader()
    if change == "deleted":
        (bucket / "tars/1.tar").unlink()
    else:
        (bucket / "tars/1.tar").write_bytes((bucket / "tars/2.tar").read_bytes() if change == "replaced" else b"")
    with pytest.raises(DataError, match=r"1\.tar (has changed|was deleted)"):
        list(loader)


@pytest.mark.slow
@pytest.mark.parametrize(("remote", "method"), [("http", "fork"), ("s3", "spawn")], indirect=["remote"])
def test_workers_fetch_each_run_once_and_leave_no_file(bucket, server, remote, method):
    settings = {"sampling": SMALL_BLOCKS, "persistent_workers": False, "pool": {"start_method": method}}
    data = module(seed=0, num_workers=2, **remote("tars"), **settings)
    loader = data.train_dataloader()
    before = server.counts()
    assert same(joined(loader), epoch(train=bucket / "tars", sampling=SMALL_BLOCKS))
    assert server.counts().since(before).requests == 8
    (job,) = data.loader_engine.snapshot.jobs("train")
    assert os.listdir(job.runs._folder.path) == ["owner.lock"]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "environment", "other option", "refused", "imported"])
def test_workers_read_s3_through_obstore_where_it_works(bucket, monkeypatch, case):
    agents = []

    class Recording(Handler):
        def send_file(self, path):
            is_obstore = "botocore" not in self.headers["User-Agent"]
            if is_obstore and case == "refused":
                self.reply(301, b"")
                return
            agents.append((is_obstore, "Credential=dummy/" in self.headers["Authorization"]))
            super().send_file(path)

    with Server(bucket.parent, handler=Recording).on_thread() as server:
        options = server.s3_options
        if case == "environment":
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", options.pop("key"))
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", options.pop("secret"))
        if case == "other option":
            options["requester_pays"] = True
        if case == "imported":
            monkeypatch.setitem(sys.modules, "obstore", sys)
        loaded = evaluated("s3://bucket/pets", storage_options=options, num_workers=1, persistent_workers=False)
    assert same(loaded, evaluated(bucket / "pets"))
    assert agents == [(case in ("plain", "environment"), True)] * 36


def test_local_and_remote_shards_can_be_one_source(bucket, server):
    local = [bucket / "tars/0.tar", bucket / "tars/1.tar"]
    for _ in range(2):
        mixed = ArchiveSource([local[0], f"{server.url}/bucket/tars/1.tar"])
        assert same(epoch(train=mixed, sampling=SMALL_BLOCKS), epoch(train=ArchiveSource(local), sampling=SMALL_BLOCKS))
        shutil.copyfile(bucket / "tars/3.tar", local[1])


def test_ranks_fetch_their_own_runs(bucket, server, remote):
    loaders = [module(seed=0, shard=(rank, 3), sampling=SMALL_BLOCKS, **remote("tars")) for rank in range(3)]
    loaders = [data.train_dataloader() for data in loaders]
    before = server.counts()
    assert sum(len(labels) for loader in loaders for _, labels in loader) == 36
    assert server.counts().since(before).requests <= 8 + 2


@pytest.mark.slow
@pytest.mark.parametrize("cache", [None, "disk"])
def test_reads_overlap_in_one_worker(server, remote, cache):
    waiting = []
    most = []
    lock = threading.Lock()

    def slowly(_method, name):
        if name.endswith(".jpg") and _method == "GET":
            with lock:
                waiting.append(name)
                most.append(len(waiting))
            time.sleep(0.1)
            with lock:
                waiting.remove(name)

    server.fault = slowly
    epoch(num_workers=1, cache=cache, **remote("pets"))
    assert max(most) >= 8


@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_packs_are_read_in_place_and_several_as_one(bucket, server, remote, command):
    for name in ("a.arrow", "b.arrow"):
        command("pack", bucket / "pets", bucket / name, "--raw", "--workers=0")
    loader = module(seed=0, sampling=SMALL_BLOCKS, **remote("a.arrow")).train_dataloader()
    opened = server.counts()
    assert opened.bytes < 0.06 * (bucket / "a.arrow").stat().st_size
    assert same(joined(loader), epoch(train=bucket / "a.arrow", sampling=SMALL_BLOCKS))
    assert server.counts().since(opened).requests == 9

    both = evaluated([bucket / "a.arrow", bucket / "b.arrow"])
    assert same(evaluated(str(bucket / "*.arrow")), both)
    assert same(joined(module(**remote("{a,b}.arrow", "valid")).val_dataloader()), both)


def test_a_checkpoint_of_a_local_pack_resumes_on_its_url(bucket, remote, command):
    command("pack", bucket / "tars", bucket / "a.arrow", "--workers=0")
    local = module(bucket / "a.arrow", seed=0, sampling=SMALL_BLOCKS).train_dataloader()
    batches = iter(local)
    next(batches)
    resumed = module(sampling=SMALL_BLOCKS, **remote("a.arrow")).train_dataloader()
    resumed.load_state_dict(local.state_dict())
    assert same(joined(resumed), joined(batches))


def test_damaged_and_unequal_remote_packs_are_named(bucket, remote, command):
    command("pack", bucket / "pets", bucket / "a.arrow", "--workers=0")
    shutil.rmtree(bucket / "pets/cat")
    command("pack", bucket / "pets", bucket / "b.arrow", "--workers=0")
    with pytest.raises(DataError, match=r"b\.arrow has other classes"):
        epoch(**remote("{a,b}.arrow"))
    stored = bytearray((bucket / "a.arrow").read_bytes())
    (bucket / "cut.arrow").write_bytes(stored[:-100])
    with pytest.raises(DataError, match=r"cut\.arrow is not a whole pack"):
        epoch(**remote("cut.arrow"))
    stored[len(stored) // 2] ^= 1
    (bucket / "flipped.arrow").write_bytes(stored)
    with pytest.raises(RuntimeError, match=r"flipped\.arrow is damaged at this image"):
        epoch(**remote("flipped.arrow"))


@pytest.mark.slow
def test_a_changed_parquet_shard_alone_is_fetched_again(bucket, server, remote, tmp_path):
    rows = hugging_face(bucket / "pets")
    for number in range(3):
        rows.shard(3, number).to_parquet(bucket / f"{number}.parquet")
    assert same(joined(module(**remote("{0..2}.parquet", "valid")).val_dataloader()), evaluated(bucket / "pets"))

    rows.select([0, 20]).to_parquet(bucket / "2.parquet")
    fetched = set()
    server.fault = lambda method, name: fetched.add(name) if method == "GET" else None
    _, labels = joined(module(**remote("{0..2}.parquet", "valid")).val_dataloader())
    assert labels.tolist() == [0] * 12 + [1] * 12 + [0, 1]
    assert "bucket/1.parquet" not in fetched
    assert len(list((tmp_path / "cache").rglob("*.bytes"))) == 3


@pytest.mark.slow
def test_room_for_all_parquet_shards_is_checked_before_any_is_copied(bucket, remote, tmp_path, monkeypatch):
    for number in range(3):
        hugging_face(bucket / "pets").to_parquet(bucket / f"{number}.parquet")
    usage = shutil.disk_usage(bucket)._replace(free=2 * (bucket / "0.parquet").stat().st_size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="has no room for the images"):
        epoch(**remote("{0..2}.parquet"))
    assert not list((tmp_path / "cache").rglob("*.bytes"))


@pytest.mark.slow
def test_a_server_without_ranges_can_serve_parquet_and_says_that_it_cannot_serve_tars(bucket):
    class WithoutRanges(Handler):
        def send_file(self, path):
            del self.headers["Range"]
            super().send_file(path)

    hugging_face(bucket / "pets").to_parquet(bucket / "a.parquet")
    with Server(bucket, handler=WithoutRanges).on_thread() as plain:
        assert same(evaluated(f"{plain.url}/a.parquet"), evaluated(bucket / "pets"))
        with pytest.raises(DataError, match="cannot send a part of a file"):
            evaluated(f"{plain.url}/tars/0.tar")


@pytest.mark.parametrize("pattern", ["", "/*.tar", "/{0..3}.tar"])
def test_a_file_system_whose_listings_differ_from_its_details_works(bucket, tmp_path, pattern):
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{folder}/{tar.name}": tar.read_bytes() for tar in (bucket / "tars").iterdir()})
    assert same(evaluated(folder + pattern), evaluated(bucket / "tars"))


def test_a_long_list_of_tars_has_one_index_that_follows_changes(pets, tmp_path):
    image = files_of(pets)["ant/00.jpg"]
    tars = [write_tar(tmp_path / f"{n}.tar", {"a.jpg": image, "a.cls": b"%d" % (n % 2)}) for n in range(40)]
    assert evaluated(tars)[1].tolist() == [0, 1] * 20
    assert len(list((tmp_path / "cache/indexes").glob("*.json"))) == 1
    write_tar(tars[0], {"b.jpg": image, "b.cls": b"1", "c.jpg": image, "c.cls": b"1"})
    assert evaluated(tars)[1].tolist() == [1, 1, 1] + [0, 1] * 19


@pytest.mark.slow
def test_one_pool_builds_the_caches_of_a_list(bucket, monkeypatch):
    pools = []
    register = Pool.register
    monkeypatch.setattr(Pool, "register", lambda pool, job: pools.append(pool) or register(pool, job))
    tars = sorted((bucket / "tars").iterdir())
    data = module(valid=tars, cache="disk", num_workers=1)
    data.loader_engine.refresh().jobs("valid")
    assert len(pools) == 1
    assert same(joined(data.val_dataloader()), evaluated(tars))


@pytest.mark.slow
@pytest.mark.parametrize(("path", "advice"), [("tars", "data.sampling=blocks"), ("pets", "data.cache=stream")])
def test_the_report_names_the_setting_for_remote_data(server, path, advice):
    data = module(f"{server.url}/bucket/{path}")
    loader = data.train_dataloader()
    server.latency = 0.05
    list(loader)
    assert advice in data.report().verdict
