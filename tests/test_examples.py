"""Runs every example, and every Python block of the manual."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from scripts import tutorial_pictures
from tests.support import (
    PROJECT,
    Recorder,
    dicom,
    files_of,
    make_folder,
    photo,
    python,
    python_ranks,
    torchrun,
    write_lmdb,
    write_shards,
)

EXAMPLES, TUTORIAL = PROJECT / "examples", PROJECT / "docs/tutorial.md"
PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *sorted(set(PROJECT.glob("docs/*.md")) - {TUTORIAL})]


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
    others = {"hydra_app", "eight_lmdbs", "draw_dice", "imagenet_loop", "accelerate_loop", "transformers_trainer"}
    assert {path.stem for path in EXAMPLES.glob("[!_]*.py")} == {*IN_PROCESS, *others}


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
    python_ranks(2, EXAMPLES / "eight_lmdbs.py", *databases, timeout=220)
    assert list(Path("lightning_logs").glob("*/checkpoints/epoch=1*"))


@pytest.mark.slow
def test_a_loop_in_the_style_of_pytorchs_imagenet_example_on_two_ranks(tmp_path):
    make_folder(tmp_path / "data/train", count=4)
    make_folder(tmp_path / "data/val", count=2)
    assert re.search(r"epoch 1: \d of 6 correct", python_ranks(2, EXAMPLES / "imagenet_loop.py", tmp_path / "data"))


@pytest.mark.slow
def test_accelerate_counts_each_image_once(pets):
    assert "epoch 1: 36 images" in python(EXAMPLES / "accelerate_loop.py", pets).stdout


WITH_AND_WITHOUT_US = """
import os, runpy, sys, lit_loaders
_, script, folder = sys.argv
for lit_loaders.accelerated in (lit_loaders.accelerated, lambda loader: loader):
    for checkpoint in ([], ["outputs/checkpoint-4"]):
        sys.argv = [script, folder, *checkpoint]
        trainer = runpy.run_path(script, run_name="__main__")["trainer"]
        loss = trainer.evaluate()["eval_loss"]
        if os.environ["RANK"] == "0":
            print(f"result: {loss} ")
"""


@pytest.mark.timeout(240)
@pytest.mark.slow
def test_transformers_trainer_trains_and_resumes_on_two_ranks_as_with_torchs_loader(pets, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    Path("both.py").write_text(WITH_AND_WITHOUT_US)
    output = torchrun(2, "both.py", EXAMPLES / "transformers_trainer.py", pets)
    losses = [float(loss) for loss in re.findall(r"result: ([\d.]+)", output)]
    assert len(losses) == 4
    assert losses[:2] == pytest.approx(losses[2:], abs=5e-5)


@pytest.mark.slow
def test_the_tutorial_can_be_followed(command, capsys):
    runpy.run_path(str(EXAMPLES / "draw_dice.py"))["draw_download"](Path("dice"), {"train": 90, "test": 3})
    for language, code in tutorial_pictures.steps()[1:]:
        if language == "sh":
            words = shlex.split(code.replace("\\\n", ""))[1:]
            command(*words, *(["model.pretrained=false", "trainer.max_epochs=1"] if words[0] == "train" else []))
        else:
            exec(code, {})
    assert all(Path(picture).exists() for picture in tutorial_pictures.PICTURES)
    predicted = Path("predictions.csv").read_text().splitlines()[1].split(",")[1]
    assert capsys.readouterr().out.split()[0] == predicted


@pytest.mark.parametrize("page", [*PAGES, TUTORIAL], ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_the_manuals_snippets_run(page, pets):
    shutil.copytree(pets, "pets")
    Path("pets.csv").write_text(
        "file,breed,owner,age\n" + "".join(f"pets/{name},{name[:3]},{name[4:6]},{name[5]}\n" for name in files_of(pets))
    )
    write_shards(Path.cwd(), pets), write_lmdb("pets.lmdb", files_of(pets))
    text, names = page.read_text("utf-8"), {"model": Recorder()}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(compile(snippet, page.name, "exec"), names)


@pytest.mark.slow
def test_the_dicom_example_shows_monochrome1_as_it_does_monochrome2(pets, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["dicom", *map(str, scans(pets))])
    read = runpy.run_path(str(EXAMPLES / "dicom.py"), run_name="__main__")["hounsfield_units"]
    black_and_white = np.array([[1024 - 160, 1024 + 240]], np.uint16)
    assert read(dicom(black_and_white)).tolist() == read(dicom(black_and_white[:, ::-1], "MONOCHROME1")).tolist()
