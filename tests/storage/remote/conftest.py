import shutil

import pytest

from benchmarks.server import Server
from tests.support import files_of, write_tar


@pytest.fixture
def bucket(tmp_path, pets):
    """A folder with the pets as class folders, and as four tars in which the classes alternate."""
    folder = tmp_path / "served/bucket"
    shutil.copytree(pets, folder / "pets")
    (folder / "tars").mkdir()
    samples = sorted(files_of(pets).items(), key=lambda sample: sample[0][4:])
    for shard in range(4):
        members = {}
        for name, data in samples[9 * shard : 9 * shard + 9]:
            key = name[4:6] + name[:3]
            members |= {f"{key}.jpg": data, f"{key}.cls": b"%d" % "abc".index(name[0])}
        write_tar(folder / f"tars/{shard}.tar", members)
    return folder


@pytest.fixture
def server(bucket):
    with Server(bucket.parent).on_thread() as running:
        yield running


@pytest.fixture
def remote(request, server):
    """Gives the arguments of a DataModule for a path within the bucket. It is read over HTTP unless a test says so."""

    def arguments(path, split="train", **options):
        if getattr(request, "param", "http") == "s3":
            return {split: f"s3://bucket/{path}", "storage_options": server.s3_options | options}
        return {split: f"{server.url}/bucket/{path}", "storage_options": options}

    return arguments
