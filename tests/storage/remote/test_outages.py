"""Faults of a server: passing ones change no batch, and lasting ones give their status."""

import itertools
import random
import shutil
import time

import pytest

from lit_loaders import Sampling
from lit_loaders.storage import outages
from tests.support import evaluated, files_of, joined, module, same, workers_of

SMALL_BLOCKS = Sampling(blocks=True, run_length=4, window=8)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(outages, "_FIRST_PAUSE_SECONDS", 0.002)
    monkeypatch.setattr(outages, "_LONGEST_PAUSE_SECONDS", 0.1)


def epoch(**settings):
    return joined(module(seed=0, **settings).train_dataloader())


def fail_until(server, seconds, fault):
    end = time.monotonic() + seconds
    server.fault = lambda *_: fault if time.monotonic() < end else None


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, "reset"])
@pytest.mark.parametrize("path", ["split", "tars"])
@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_a_fault_in_any_request_of_the_start_changes_nothing(bucket, server, remote, tmp_path, path, fault):
    for split in ("train", "val"):
        shutil.copytree(bucket / "pets", bucket / "split" / split)

    def opened(**arguments):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        samples = module(**arguments).train_dataloader().dataset
        return samples.classes, samples.targets.tolist()

    expected = opened(root=bucket / path)
    assert opened(**remote(path, "root")) == expected
    # Every request fails twice, whichever it is.
    tries = {}
    server.fault = lambda *request: fault if next(tries.setdefault(request, itertools.count())) % 3 < 2 else None
    assert opened(**remote(path, "root")) == expected


@pytest.mark.parametrize("status", [403, 404, 500])
@pytest.mark.parametrize("folder", ["bucket/pets", "bucket/pets/bee"])
def test_a_listing_that_keeps_failing_names_its_folder(server, folder, status):
    server.fault = lambda _, name: status if name == folder else None
    with pytest.raises(OSError, match=f"{server.url}/{folder}/? .*({status}|does not exist)"):
        module(f"{server.url}/bucket/pets", storage_options={"outage_timeout": 0.2}).train_dataloader()


@pytest.mark.parametrize("folder", ["", "/train", "/train/bee"])
@pytest.mark.parametrize("earlier_requests", [0, 1])
def test_a_folder_that_is_missing_once_keeps_its_classes(bucket, server, folder, earlier_requests):
    for split in ("train", "test"):
        shutil.copytree(bucket / "pets", bucket / "split" / split)
    faults = [404] + [None] * earlier_requests
    server.fault = lambda *request: faults.pop() if faults and request == ("GET", f"bucket/split{folder}") else None
    assert module(f"{server.url}/bucket/split").classes == ["ant", "bee", "cat"]


def links(server, pets):
    return [(f"{server.url}/bucket/pets/{name}", name[:3]) for name in files_of(pets)]


def test_the_host_of_a_table_of_links_is_waited_for_from_the_start(server, pets, monkeypatch):
    monkeypatch.setattr(outages, "_DOUBTFUL_SECONDS", 0.01)
    monkeypatch.setattr(outages, "known_hosts", set())
    fail_until(server, 0.5, "reset")
    assert same(evaluated(links(server, pets), on_error="skip"), evaluated(pets))


@pytest.mark.parametrize("cache", [None, "stream"])
@pytest.mark.parametrize("status", [401, 403, 500])
def test_one_link_that_keeps_failing_is_a_bad_sample(server, pets, status, cache):
    server.fault = lambda _, name: time.sleep(0.1) or status if name.endswith("cat/09.jpg") else None
    settings = {"on_error": "skip", "cache": cache, "storage_options": {"outage_timeout": 0.1}}
    assert len(evaluated(links(server, pets), **settings)[1]) == 35


@pytest.mark.slow
@pytest.mark.parametrize(("path", "sampling"), [("pets", "shuffle"), ("tars", SMALL_BLOCKS)])
@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_batches_are_exact_through_faults_an_outage_and_a_killed_worker(bucket, server, remote, path, sampling, caplog):
    settings = {"num_workers": 2, "timeout": 1, "on_error": "skip", "pool": {"look_ahead": 1}}
    data = module(seed=0, sampling=sampling, **settings, **remote(path))
    choices = random.Random(0)
    batches = []
    for step, batch in enumerate(data.train_dataloader()):
        batches.append(batch)
        if step == 0:
            fail_until(server, 2.2, "reset")
        if step == 5:
            assert "hung" not in caplog.text
            workers_of(data)[0].kill()
            server.fault = lambda *_: choices.choice([None, None, 503, "cut"])
    assert same(joined(batches), epoch(train=bucket / path, sampling=sampling))
    assert "no progress" not in caplog.text


@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_an_outage_is_announced_and_retry_after_is_obeyed(server, remote, caplog, monkeypatch):
    monkeypatch.setattr(outages, "_SECONDS_BEFORE_WARNING", 0)
    samples = module(**remote("tars")).train_dataloader().dataset
    times = []
    server.fault_headers = {"Retry-After": "1"}
    server.fault = lambda *_: times.append(time.monotonic()) or (429 if len(times) < 3 else None)
    assert samples[0][1] == 0
    assert times[1] - times[0] >= 1
    assert "fails with status 429" in caplog.text
    assert "answers again" in caplog.text


@pytest.mark.parametrize("sampling", ["shuffle", SMALL_BLOCKS])
@pytest.mark.parametrize(("status", "advice"), [(503, "outage_timeout"), (401, "credentials"), (403, "403")])
@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_a_lasting_fault_gives_its_status_and_is_never_skipped(server, remote, sampling, status, advice):
    loader = module(sampling=sampling, on_error="skip", **remote("tars", outage_timeout=0.2)).train_dataloader()
    server.fault = lambda *_: status
    with pytest.raises(OSError, match=rf"bucket/tars/\d\.tar .*status {status}") as caught:
        list(loader)
    assert advice in str(caught.value)
    assert "on_error" not in str(caught.value)


@pytest.mark.parametrize("remote", ["http", "s3"], indirect=True)
def test_a_dead_link_is_a_bad_sample(bucket, remote):
    loader = module(on_error="skip", **remote("pets", "valid")).val_dataloader()
    (bucket / "pets/bee/03.jpg").unlink()
    assert len(joined(loader)[1]) == 35


@pytest.mark.slow
def test_batches_that_failed_while_they_were_loaded_ahead_are_read_again(bucket, server, remote):
    data = module(seed=0, num_workers=1, pool={"look_ahead": 2}, **remote("tars", outage_timeout=0.1))
    batches = iter(data.train_dataloader())
    loaded = [next(batches)]
    time.sleep(0.3)
    server.fault = lambda *_: 503
    loaded += [next(batches), next(batches)]
    time.sleep(0.8)
    server.fault = lambda *_: None
    assert same(joined([*loaded, *batches]), epoch(train=bucket / "tars"))


def test_skip_bad_stores_no_sample_as_empty_in_an_outage(server, command, tmp_path):
    server.fault = lambda method, name: 503 if method == "GET" and name.endswith("bee/05.jpg") else None
    words = [f"{server.url}/bucket/pets", tmp_path / "a.arrow", "+data.storage_options={outage_timeout:0.1}"]
    assert "status 503" in command("pack", *words, "--skip-bad", "--workers=0", status=2)
    assert not (tmp_path / "a.arrow").exists()


def test_a_host_that_never_answers_is_not_waited_for(server, monkeypatch):
    monkeypatch.setattr(outages, "_DOUBTFUL_SECONDS", 0.1)
    monkeypatch.setattr(outages, "known_hosts", set())
    server.fault = lambda *_: "reset"
    with pytest.raises(ConnectionError, match=f"{server.url}/bucket/pets has kept failing for 0.1 s"):
        module(f"{server.url}/bucket/pets").train_dataloader()
