"""Training from a server that adds latency: requests, bytes, speed, and exactness through faults."""

import functools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import psutil
import torch

from benchmarks import datasets, peers
from benchmarks.race import in_child, race, show
from benchmarks.server import Server
from lit_loaders.storage.files import Storage

SAMPLES = 4000
SHARDS = 8
ONE_PASS = {"persistent_workers": False, "drop_last": False, "seed": 0}


def prepare(photos, root):
    """Writes the same photos as class folders, as shuffled tars and as a pack."""
    folder = datasets.repeated(photos, root / "bucket/files", SAMPLES)
    shuffled = datasets.labelled(folder)
    random.Random(0).shuffle(shuffled)
    datasets.write_shards(shuffled, root / "bucket/tars", SHARDS)
    command = [sys.executable, "-m", "lit_loaders", "pack", folder, root / "bucket/data.arrow", "--shuffle"]
    subprocess.run(command, check=True, capture_output=True)


def size_of(path):
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def loader(server, form, scheme="s3", **settings):
    if scheme == "s3":
        return peers.ours(f"s3://bucket/{form}", storage_options=server.s3_options, **settings)
    return peers.ours(f"{server.url}/bucket/{form}", **settings)


def starts(root, _rounds):
    print("\n## Requests and the share of the data's bytes, before the first batch\n")
    print("| data | order | first start | later start |\n|---|---|---|---|")
    with Server(root, 0.03).in_process() as server:

        def first_batch(form, scheme, sampling):
            batches = iter(loader(server, form, scheme, sampling=sampling))
            before = server.counts()
            next(batches)
            return before, server.counts()

        for form, scheme in [("files", "s3"), ("tars", "s3"), ("tars", "http"), ("data.arrow", "s3")]:
            for sampling in ["shuffle"] if form == "files" else ["shuffle", "blocks"]:
                shutil.rmtree(os.environ["LIT_LOADERS_CACHE"], ignore_errors=True)
                cells = []
                for _ in range(2):
                    time.sleep(0.5)
                    began = server.counts()
                    opened, loaded = in_child(functools.partial(first_batch, form, scheme, sampling))
                    share = loaded.since(began).bytes / size_of(root / "bucket" / form)
                    cells.append(f"{opened.since(began).requests} to open; {share:.3f}")
                print(f"| {form}, {scheme} | {sampling} | {' | '.join(cells)} |", flush=True)


def requests(root, _rounds):
    print("\n## An epoch, over all ranks\n")
    print("| data | order | ranks | requests a sample | share of the bytes |\n|---|---|---|---|---|")
    with Server(root, 0.03).in_process() as server:

        def epoch(form, sampling, ranks):
            loaders = [
                loader(server, form, sampling=sampling, shard=(rank, ranks), **ONE_PASS) for rank in range(ranks)
            ]
            before = server.counts()
            samples = sum(len(labels) for one in loaders for _, labels in one)
            return samples, server.counts().since(before)

        cases = [(form, "shuffle", 1) for form in ("files", "tars", "data.arrow")]
        cases += [(form, "blocks", ranks) for form in ("tars", "data.arrow") for ranks in (1, 4)]
        for form, sampling, ranks in cases:
            samples, counts = in_child(functools.partial(epoch, form, sampling, ranks))
            share = counts.bytes / size_of(root / "bucket" / form)
            print(f"| {form} | {sampling} | {ranks} | {counts.requests / samples:.3f} | {share:.2f} |", flush=True)


def in_flight(root, _rounds):
    print("\n## Single files at 100 ms\n\n| scheme | images/s | mean reads in flight |\n|---|---|---|")
    with Server(root, 0.1).in_process() as server:

        def epoch(scheme):
            batches = iter(loader(server, "files", scheme, **ONE_PASS))
            next(batches)
            before = server.counts()
            began = time.perf_counter()
            samples = sum(len(labels) for _, labels in batches)
            seconds = time.perf_counter() - began
            return samples / seconds, server.counts().since(before).waited / seconds

        for scheme in ("s3", "http"):
            print("| {} | {:.0f} | {:.0f} |".format(scheme, *in_child(functools.partial(epoch, scheme))), flush=True)


def speed(root, rounds):
    with Server(root, 0.03).in_process() as near, Server(root, 0.1).in_process() as far:
        contenders = {"local folder": functools.partial(peers.ours, root / "bucket/files")}
        for server in (near, far):
            latency = f"{server.latency * 1000:.0f} ms"
            shards = f"{server.url}/bucket/tars/shard-{{0..{SHARDS - 1}}}.tar"
            contenders |= {
                f"webdataset, {latency}": functools.partial(peers.webdataset, shards),
                f"tars, http, {latency}": functools.partial(loader, server, "tars", "http", sampling="blocks"),
                f"tars, s3, {latency}": functools.partial(loader, server, "tars", sampling="blocks"),
                f"pack, s3, {latency}": functools.partial(loader, server, "data.arrow", sampling="blocks"),
            }
        show("Blocks", race(contenders, rounds, seconds=2), ["local folder", "webdataset, 30 ms", "webdataset, 100 ms"])


def stream(root, rounds):
    with Server(root, 0.03).in_process() as server:

        def two_epochs():
            batches = loader(server, "tars", cache="stream", **ONE_PASS)
            counts = [server.counts()]
            for _ in range(2):
                assert sum(len(labels) for _, labels in batches) == SAMPLES
                counts.append(server.counts())
            return counts[1].since(counts[0]).requests, counts[2].since(counts[1]).requests

        print(
            "\nWith cache='stream', the first epoch makes {} requests, and the second {}.".format(*in_child(two_epochs))
        )
        contenders = {
            "local folder": functools.partial(peers.ours, root / "bucket/files"),
            "stream": functools.partial(loader, server, "tars", cache="stream"),
        }
        show("The second epoch", race(contenders, rounds), ["local folder"])


def faults(root, _rounds):
    """Compares an epoch with the local one, through random faults, a 60 s outage and a killed worker."""
    settings = {"sampling": "blocks", "timeout": 10, **ONE_PASS}
    expected = [int(images.sum()) for images, _ in peers.ours(root / "bucket/tars", **settings)]
    with Server(root, 0.03).on_thread() as server:
        random_faults = functools.partial(random.Random(0).choices, [None, 503, "cut"], [8, 1, 1])
        outage_end = 0
        server.fault = lambda *_: "reset" if time.monotonic() < outage_end else random_faults()[0]
        sums = []
        for step, (images, _) in enumerate(loader(server, "tars", **settings)):
            sums.append(int(images.sum()))
            if step == 5:
                outage_end = time.monotonic() + 60
            if step == 30:
                psutil.Process().children(recursive=True)[-1].send_signal(signal.SIGKILL)
    print(
        f"\n{sum(map(int.__eq__, sums, expected))} of {len(expected)} batches equal the local ones through all faults."
    )


def memory(root, _rounds):
    print("\n## Memory of all processes, and temporary files, under blocks\n\n| samples | MB | MB |\n|---|---|---|")

    def peak(pattern):
        tempfile.tempdir = str(root / "runs")
        batches = loader(server, pattern, sampling="blocks", **ONE_PASS)
        peaks = [0, 0]
        for step, _ in enumerate(batches):
            if step % 8 == 0:
                processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
                runs = [file for file in (root / "runs").glob("*/*") if not file.suffix]
                sizes = [sum(one.memory_full_info().pss for one in processes), sum(map(size_of, runs))]
                peaks = list(map(max, peaks, sizes))
        return len(batches.dataset), peaks[0] / 1e6, peaks[1] / 1e6

    (root / "runs").mkdir()
    (root / "bucket/many").mkdir()
    for number in range(8 * SHARDS):
        os.link(root / f"bucket/tars/shard-{number % SHARDS}.tar", root / f"bucket/many/{number}.tar")
    with Server(root, 0.03).in_process() as server:
        for count in (SHARDS, 8 * SHARDS):
            pattern = f"many/{{0..{count - 1}}}.tar"
            in_child(functools.partial(lambda pattern: len(loader(server, pattern)), pattern))  # saves the index
            print("| {} | {:.0f} | {:.0f} |".format(*in_child(functools.partial(peak, pattern))))


def libraries(root, _rounds):
    """The CPU time of s3fs, as the main process calls it, and of obstore, for reads of two sizes on 64 threads."""
    print("\n## CPU microseconds for a read\n\n| library | 110 KB | 7 MB |\n|---|---|---|")

    def cost(library, size, count):
        if library == "s3fs":
            read = functools.partial(Storage(server.s3_options).read, "s3://bucket/tars/shard-0.tar", 0, size)
        else:
            from obstore.store import S3Store  # only in this child, since it cannot cross a fork

            credentials = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
            store = S3Store("bucket", endpoint=server.url, client_options={"allow_http": True}, **credentials)
            read = functools.partial(store.get_range, "tars/shard-0.tar", start=0, length=size)
        read()
        began = time.process_time()
        with ThreadPoolExecutor(64) as threads:
            assert set(threads.map(lambda _: len(read()), range(count))) == {size}
        return (time.process_time() - began) / count * 1e6

    with Server(root, 0.03).in_process() as server:
        for library in ("s3fs", "obstore"):
            costs = [in_child(functools.partial(cost, library, *case)) for case in [(110_000, 2000), (7_000_000, 128)]]
            print("| {} | {:.0f} | {:.0f} |".format(library, *costs), flush=True)


SUITES = {suite.__name__: suite for suite in (starts, requests, in_flight, speed, stream, memory, libraries, faults)}


def main():
    parser = datasets.parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with datasets.scratch() as folder:
        prepare(datasets.photos(arguments.data), folder)
        for name in arguments.suites:
            SUITES[name](folder, arguments.rounds)


if __name__ == "__main__":
    main()
