"""Whatever is wrong with a file, the outcome is data, a DataError or a SampleError, and it comes quickly."""

import json
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lit_loaders import DataError, SampleError
from tests.support import KINDS, SOAK, evaluated, files_of, make_folder, module, write_shards

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MUTANTS = 600 if SOAK else 50


def mutated(data, rng):
    """The bytes with a few changed, inserted or removed, mostly near the ends, where formats keep their structure."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        reach = min(len(data), rng.choice([64, 700, 3000, len(data)])) or 1
        at = rng.choice([rng.randrange(reach), len(data) - 1 - rng.randrange(reach)])
        kind = rng.random()
        if kind < 0.75:
            data[at : at + 1] = rng.choice([b"\0", b"\xff", b'"', b"\n", b"9", rng.randbytes(1)])
        elif kind < 0.95:
            data[at : at + rng.randrange(9)] = rng.randbytes(rng.randrange(9))
        else:
            del data[at:]
    return bytes(data)


def original(kind, folder, command):
    root = make_folder(folder / "images", count=2)
    rows = [{"path": f"images/{name}", "label": name[:3], "patient": name[5]} for name in files_of(root)]
    if kind == "csv":
        (folder / "a.csv").write_text("path,label,patient\n" + "".join(",".join(row.values()) + "\n" for row in rows))
    elif kind == "jsonl":
        (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    elif kind == "pq":
        pq.write_table(pa.Table.from_pylist(rows), folder / "a.pq")
    elif kind == "arrow":
        command("pack", root, folder / "a.arrow", "--workers=0")
    elif kind == "shard":
        write_shards(folder, root)
        return folder / "shard-000.tar"
    else:
        return KINDS[kind](folder, root)
    return folder / f"a.{kind}"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "jsonl", "pq", "tar", "shard", "deflated zip", "arrow", "parquet"])
@pytest.mark.soak
def test_a_mutated_file_gives_data_or_one_of_our_errors(kind, tmp_path, command, monkeypatch):
    monkeypatch.setattr("lit_loaders.storage.stamps.time.sleep", lambda _: None)  # each mutant is a new file
    path, refused = original(kind, tmp_path, command), 0
    for seed in range(MUTANTS):
        mutant = path.with_stem(f"mutant{seed}")
        mutant.write_bytes(mutated(path.read_bytes(), random.Random(seed)))
        try:
            evaluated(mutant)
        except (DataError, SampleError):
            refused += 1
    assert refused > MUTANTS * 2 / 15


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "path,label\nant/00.jpg," + "x" * 200_000, "row 2 has a cell of 200,000 characters; the limit"),
        ("a.csv", "path,label,patient\n" + "ant/00.jpg,a,1\n" * 50_000 + "ant/01.jpg,a," + "x" * 20_000, "row 50002"),
        ("a.csv", "path,label\nant/00.jpg,9999999", "the limit is 1,000,000 classes.*as_names"),
        ("a.csv", "path,labels\nant/00.jpg,1|9999999", "as_names"),
        ("a.csv", "path,label\nant/00.jpg,a\nant/0\x001.jpg,b", "row 3"),
        ("a.jsonl", '{"path": "ant/00.jpg", "label": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=["long cell", "long group", "huge label", "huge label among several", "NUL", "deep JSON"],
)
def test_a_table_past_a_limit_is_refused_with_the_cause(pets, name, text, message):
    (pets / name).write_text(text)
    with pytest.raises(DataError, match=message):
        module(pets / name, valid_fraction=0.1).setup()


@pytest.mark.timeout(20)
def test_a_long_cell_of_many_lines_is_read_in_linear_time(pets):
    note = ("word " * 6000 + "\n") * 3
    (pets / "a.csv").write_text("path,label,note\n" + f'ant/00.jpg,a,"{note}"\n' * 20)
    assert len(evaluated(pets / "a.csv")[1]) == 20


@pytest.mark.parametrize("target", ["absent.jpg", "1.jpg"])
def test_a_link_in_a_tar_that_leads_nowhere_is_named(tmp_path, target):
    link = tarfile.TarInfo("ant/1.jpg")
    link.type, link.linkname = tarfile.SYMTYPE, target
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(DataError, match=rf"link ant/1\.jpg -> {target}"):
        evaluated(tmp_path / "a.tar")
