import gc
import shutil

import pytest

from lit_loaders import CacheOptions, Sampling
from tests.support import joined, module, same

ONE_PASS = {"seed": 0, "persistent_workers": False}


def stream_files(tmp_path):
    return list((tmp_path / "cache/streams").glob("*.bytes"))


def requests_of_epoch(server, expected, cache="stream", **settings):
    loader = module(cache=cache, **ONE_PASS, **settings).train_dataloader()
    before = server.counts()
    assert same(joined(loader), expected)
    return server.counts().since(before).requests


def epoch(train, **settings):
    return joined(module(train, **ONE_PASS, **settings).train_dataloader())


@pytest.mark.slow
@pytest.mark.parametrize(("path", "sampling"), [("pets", "shuffle"), ("tars", Sampling(blocks=True, run_length=4))])
def test_workers_fill_the_cache_and_a_later_run_makes_no_request(bucket, server, remote, path, sampling):
    expected = epoch(bucket / path, sampling=sampling)
    assert 0 < requests_of_epoch(server, expected, sampling=sampling, num_workers=2, **remote(path)) <= 36
    assert requests_of_epoch(server, expected, sampling=sampling, **remote(path)) == 0


def test_ranks_and_splits_share_the_cache(bucket, server, remote):
    for rank in range(3):
        list(module(cache="stream", shard=(rank, 3), **remote("tars", "valid")).val_dataloader())
    assert requests_of_epoch(server, epoch(bucket / "tars"), **remote("tars")) == 0


@pytest.mark.parametrize("path", ["pets", "tars"])
@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_changed_data_is_never_served_and_its_old_copy_goes(bucket, server, remote, tmp_path, path):
    requests_of_epoch(server, epoch(bucket / path), **remote(path))
    shutil.copyfile(bucket / "pets/cat/00.jpg", bucket / "pets/ant/00.jpg")
    shutil.copyfile(bucket / "tars/3.tar", bucket / "tars/0.tar")
    assert requests_of_epoch(server, epoch(bucket / path), **remote(path)) > 0
    assert len(stream_files(tmp_path)) == 1


def test_the_share_that_fits_in_max_bytes_keeps_hitting(bucket, server, remote, tmp_path):
    limit = sum(path.stat().st_size for path in bucket.rglob("*.jpg")) // 2
    settings = {"cache": {"mode": "stream", "max_bytes": limit}, **remote("tars")}
    counts = [requests_of_epoch(server, epoch(bucket / "tars"), **settings) for _ in range(3)]
    assert counts[0] == 36
    assert 16 <= counts[2] <= counts[1] <= 21
    assert sum(path.stat().st_size for path in stream_files(tmp_path)) <= limit


def test_a_stream_makes_room_once_no_job_uses_it(bucket, server, remote):
    cache = {"mode": "stream", "max_bytes": 1.4 * sum(path.stat().st_size for path in bucket.rglob("*.jpg"))}
    earlier = module(cache=cache, **remote("pets"))
    list(earlier.train_dataloader())
    counts = [requests_of_epoch(server, epoch(bucket / "tars"), cache, **remote("tars")) for _ in range(2)]
    assert counts[1] > 18
    del earlier
    gc.collect()
    counts = [requests_of_epoch(server, epoch(bucket / "tars"), cache, **remote("tars")) for _ in range(2)]
    assert counts[1] == 0


def test_a_nearly_full_disk_is_left_alone(bucket, server, remote, monkeypatch, caplog):
    usage = shutil.disk_usage(bucket)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    for _ in range(2):
        assert requests_of_epoch(server, epoch(bucket / "tars"), **remote("tars")) == 36
    assert "its disk is nearly full" in caplog.text


def test_what_a_kill_leaves_is_read_again_and_mended(bucket, server, remote, tmp_path):
    expected = epoch(bucket / "tars")
    requests_of_epoch(server, expected, **remote("tars"))
    (file,) = stream_files(tmp_path)
    stored = bytearray(file.read_bytes()[:-10])
    stored[len(stored) // 2] ^= 1
    file.write_bytes(stored)
    assert requests_of_epoch(server, expected, **remote("tars")) == 2
    assert requests_of_epoch(server, expected, **remote("tars")) == 0


@pytest.mark.linux
def test_the_cache_is_listed_and_can_be_cleared_under_a_loader(bucket, server, command):
    loader = module(f"{server.url}/bucket/tars", cache="stream", seed=0).train_dataloader()
    batches = iter(loader)
    first = next(batches)
    assert "streams" in command("cache", "list")
    command("cache", "clear")
    assert same(joined([first, *batches]), epoch(bucket / "tars"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "stream", "quality": 90}, "takes no max_side, quality"),
        ({"mode": "disk", "max_bytes": 5}, "max_bytes goes with cache='stream'"),
        ({"mode": "stream", "max_bytes": 0}, "max_bytes"),
        ({"mode": "stream", "max_bytes": "5GB"}, "max_bytes"),
    ],
)
def test_settings_that_cannot_be_obeyed_are_refused(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        CacheOptions(**options)
