"""Runs every example, and every Python block of the manual."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import (
    LOOPBACK,
    PROJECT,
    Recorder,
    dicom,
    files_of,
    make_folder,
    photo,
    python,
    write_lmdb,
    write_shards,
)

EXAMPLES = PROJECT / "examples"
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted((PROJECT / "docs").glob("*.md"))]


def xrays(pets):
    rows = [
        f"{number}.png,{['Mass|Nodule', 'No Finding', 'Mass'][number % 3]},{number // 2},58" for number in range(40)
    ]
    for number in range(40):
        photo(number).convert("L").save(pets / f"{number}.png")
    (pets / "entries.csv").write_text("\n".join(["Image Index,Finding Labels,Patient ID,Patient Age", *rows]))
    return [pets / "entries.csv", pets]


def table(pets):
    rows = [f"{name},{name[:3]},{number % 9 or ''},{1 + number % 2}" for number, name in enumerate(files_of(pets))]
    (pets / "pets.csv").write_text("\n".join(["file,label,age,weight", *rows]))
    return [pets / "pets.csv"]


def clips(pets):
    return [
        make_folder(pets.parent / "clips", [f"{action}/{clip}" for action in ("run", "sit") for clip in range(6)], 4)
    ]


def scans(pets):
    for number, path in enumerate(list(pets.rglob("*.jpg"))):
        path.with_suffix(".dcm").write_bytes(dicom(np.asarray(photo(number).convert("L"), np.uint16) + 900))
        path.unlink()
    return [pets]


IN_PROCESS = {
    name: lambda pets: [pets] for name in ("plain", "subclass", "two_targets", "two_views", "transformers_model")
} | {
    "tabular_columns": table,
    "chest_xrays": xrays,
    "frame_lists": clips,
    "dicom": scans,
}


def test_no_example_is_left_out():
    assert {path.stem for path in EXAMPLES.glob("[!_]*.py")} == {*IN_PROCESS, "hydra_app", "eight_lmdbs"}


@pytest.mark.parametrize("name", IN_PROCESS)
@pytest.mark.slow
def test_example(name, pets, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, *map(str, IN_PROCESS[name](pets))])
    data = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")["data"]
    assert data.trainer.global_step > 0
    assert data.trainer.callback_metrics["val_loss"].isfinite()


@pytest.mark.slow
def test_a_hydra_app_composes_our_groups_for_its_own_subclass(pets):
    result = python(EXAMPLES / "hydra_app.py", f"data.root={pets}", "data.num_workers.train=1", "trainer.max_epochs=1")
    assert "Birds(train: 32 samples, valid: 4 samples, 3 classes, batch_size=16)" in result.stdout


@pytest.mark.timeout(240)
@pytest.mark.slow
def test_eight_lmdbs_on_two_ranks(pets, tmp_path):
    databases = [write_lmdb(tmp_path / f"{n}.lmdb", dict(list(files_of(pets).items())[:: n + 1])) for n in range(8)]
    python(EXAMPLES / "eight_lmdbs.py", *databases, env=LOOPBACK, timeout=220)
    assert list(Path("lightning_logs").glob("*/checkpoints/epoch=1*"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_snippets_run_and_its_links_lead_somewhere(page, pets):
    shutil.copytree(pets, "pets")
    Path("pets.csv").write_text(
        "file,breed,owner,age\n" + "".join(f"pets/{name},{name[:3]},{name[4:6]},{name[5]}\n" for name in files_of(pets))
    )
    write_shards(Path.cwd(), pets), write_lmdb("pets.lmdb", files_of(pets))
    text, names = page.read_text(), {"model": Recorder()}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(snippet, page.name, "exec"), names)
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))
