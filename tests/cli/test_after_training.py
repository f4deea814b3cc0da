"""From the checkpoints of `train` to scores, predictions and a served model."""

import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.core.hydra_config import HydraConfig
from PIL import Image
from sklearn import metrics

from lit_loaders import ImageDataModule, load_classifier
from lit_loaders.classifier import module as classifier
from lit_loaders.cli import main
from tests.support import LOOPBACK, PROJECT, files_of, make_folder, python

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]
TINY = ["data.image_size=32", "data.batch_size=8", "trainer.max_epochs=1", "data.num_workers=0"]
CLASSES = ["ant", "bee", "cat"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder of images without splits, and the best checkpoint of a run on it."""
    folder = tmp_path_factory.mktemp("trained")
    words = [f"data.root={make_folder(folder / 'pets')}", f"hydra.run.dir={folder}", "data.valid_fraction=0.25", *TINY]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["lit-loaders", "train", *words, "model.name=shufflenet_v2_x0_5", "data.mean=0.3"])
        patch.setenv("LIT_LOADERS_CACHE", str(folder / "cache"))
        for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):  # so that what the run sets is taken back
            patch.setenv(name, "0")
        assert main.main() == 0
    HydraConfig.instance().cfg = None
    return folder / "pets", folder / "checkpoints/best.ckpt"


@pytest.fixture
def linear(monkeypatch):
    """Has the commands build a network that trains at once."""

    def network(name, num_classes, pretrained):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, num_classes))

    monkeypatch.setattr(classifier, "build_network", network)


def rows_of(path="predictions.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def scores_in(folder="evaluation"):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_predict_evaluate_and_the_loaded_model_agree(trained, command):
    pets, checkpoint = trained
    command("predict", checkpoint, pets, "--top-k", 2, "--probabilities", "--workers=0")
    printed, rows, model = command("evaluate", checkpoint, pets, "--workers=0"), rows_of(), load_classifier(checkpoint)
    assert list(rows[0])[:6] == ["file", "class", "confidence", "label", "class_2", "confidence_2"]
    assert (model.classes, model.training) == (CLASSES, False)
    served = model(torch.stack([model.preprocess(pets / row["file"]) for row in rows])).softmax(1).detach()
    np.testing.assert_allclose([[float(row[f"p_{name}"]) for name in CLASSES] for row in rows], served, atol=1e-4)
    assert [row["class_2"] for row in rows] == [CLASSES[order[1]] for order in served.argsort(descending=True)]
    true, predicted = ([row[column] for row in rows] for column in ("label", "class"))
    assert true == [row["file"][:3] for row in rows]
    assert scores_in()["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(true, predicted))
    assert f"\naccuracy: {metrics.accuracy_score(true, predicted):.4f}" in printed
    assert "was trained on this data" in printed
    assert Image.open("evaluation/mistakes.png").width > 300
    assert Image.open("evaluation/confusion.png").width > 300
    data = ImageDataModule.load_from_checkpoint(checkpoint)
    assert torch.equal(model.preprocess(data.sample_names("valid")[0]), next(iter(data.val_dataloader()))[0][0])


def test_evaluate_scores_the_hold_out_or_says_why_not(trained, pets, command):
    root, checkpoint = trained
    command("evaluate", checkpoint, root, "--split=valid", "--workers=0")
    (last,) = (row for row in rows_of(root.parent / "metrics.csv") if row["val_acc"])
    assert (scores_in()["samples"], scores_in()["accuracy"]) == (9, pytest.approx(float(last["val_acc"])))
    (pets / "ant/00.jpg").unlink()
    assert "does not tell which" in command("evaluate", checkpoint, pets, "--split=valid", status=2)
    assert "lit-loaders predict" in command("evaluate", checkpoint, pets / "ant", status=2)
    make_folder(pets, ["dog"], 1)
    assert "'dog'" in command("evaluate", checkpoint, pets, status=2)


@pytest.mark.parametrize("name", ["evaluate", "predict"])
def test_a_model_that_gives_nan_is_refused(trained, command, name):
    checkpoint = torch.load(trained[1])
    checkpoint["state_dict"]["network.fc.bias"][1] = torch.nan
    torch.save(checkpoint, "diverged.ckpt")
    assert "gives NaN" in command(name, "diverged.ckpt", trained[0], "--workers=0", status=2)


def test_evaluate_keeps_the_models_numbers_and_counts_what_it_leaves_out(trained, pets, tmp_path, command):
    (
        shutil.copytree(pets / "cat", tmp_path / "root/test/cat"),
        shutil.copytree(pets / "ant", tmp_path / "root/train/ant"),
    )
    os.truncate(tmp_path / "root/test/cat/03.jpg", 700)
    shutil.copy(pets / "bee/00.jpg", tmp_path / "root/test")
    printed = command("evaluate", trained[1], tmp_path / "root", "--skip-bad", "--workers=0")
    assert [one["samples"] for one in scores_in()["classes"].values()] == [0, 0, 11]
    assert scores_in()["unread"] == [str(tmp_path / "root/test/cat/03.jpg")]
    assert "1 sample(s) have no label" in printed


def test_evaluate_is_exact_and_quiet_on_two_ranks(trained, pets, command):
    (pets / "ant/00.jpg").unlink()
    words = ["evaluate", trained[1], pets, "--batch-size=4", "--workers=0"]
    result = python("-m", "lit_loaders", *words, "--devices=2", "--out=two", env=LOOPBACK)
    command(*words)
    assert scores_in("two") == scores_in()
    assert scores_in()["samples"] == 35
    assert result.stdout.count("balanced accuracy") == 1
    assert not re.search(r"\.py:\d+:|Warning", result.stdout + result.stderr), result.stderr


@pytest.mark.parametrize(("header", "cell"), [("id", ""), ("id,width", ",640"), ("id,site", ",1")])
def test_predict_takes_a_table_without_labels_in_its_order(trained, pets, command, header, cell):
    names = [f"{number:02}" for number in (7, 2, 11, 2, 0)]
    (pets / "ant/test.csv").write_text("\n".join([header, *(name + cell for name in names)]))
    command("predict", trained[1], pets / "ant/test.csv", "--workers=0")
    assert [Path(row["file"]).stem for row in rows_of()] == names
    assert list(rows_of()[0]) == ["file", "class", "confidence"]


def test_a_transform_of_the_users_is_given_again_as_the_message_says(pets, command, linear, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    source = "import lit_loaders\ndef make_transform(): return lit_loaders.EvalCrop(then=lambda one: one.rotate(90))"
    Path("my_module.py").write_text(source)
    override = "data.eval_transform={_target_:my_module.make_transform}"
    command("train", f"data.root={pets}", "hydra.run.dir=run", *TINY, override)
    for name in ("predict", "evaluate"):
        assert f"'{override}'" in command(name, "run/checkpoints/best.ckpt", pets, status=2)
        command(name, "run/checkpoints/best.ckpt", pets, "--workers=0", override)
    with pytest.raises(ValueError, match="eval_transform="):
        load_classifier("run/checkpoints/best.ckpt").preprocess(pets / "ant/00.jpg")
    model = load_classifier("run/checkpoints/best.ckpt", eval_transform=sys.modules.pop("my_module").make_transform())
    confidence = model(model.preprocess(pets / "ant/00.jpg")[None]).softmax(1).max().item()
    assert float(rows_of()[0]["confidence"]) == pytest.approx(confidence, abs=1e-3)


def test_several_labels_are_trained_scored_and_predicted(pets, command, linear):
    rows = [f"{name},{name[:3]}{'|odd' * (number % 2)}" for number, name in enumerate(files_of(pets))]
    (pets / "tags.csv").write_text("\n".join(["file,tags", *rows]))
    assert "(val_loss=" in command("train", f"data.root={pets}/tags.csv", "hydra.run.dir=run", *TINY)
    command("predict", "run/checkpoints/best.ckpt", pets / "tags.csv", "--probabilities", "--top-k=2", "--workers=0")
    assert "mean average precision" in command(
        "evaluate", "run/checkpoints/best.ckpt", pets / "tags.csv", "--workers=0"
    )
    true, scores = ["odd" in row["label"] for row in rows_of()], [float(row["p_odd"]) for row in rows_of()]
    assert true == [False, True] * 18
    expected = metrics.average_precision_score(true, scores)
    assert scores_in()["classes"]["odd"]["average_precision"] == pytest.approx(expected, abs=0.01)


def test_train_keeps_the_best_tests_with_it_stops_early_and_resumes(pets, tmp_path, command, linear, recwarn):
    for split in ("train", "valid", "test"):
        shutil.copytree(pets, tmp_path / "root" / split)
    for split in ("valid", "test"):  # so that each epoch makes the model worse
        (tmp_path / f"root/{split}/ant").rename(tmp_path / "ant")
        (tmp_path / f"root/{split}/bee").rename(tmp_path / f"root/{split}/ant")
        (tmp_path / "ant").rename(tmp_path / f"root/{split}/bee")
    words = [f"data.root={tmp_path}/root", *TINY[:2], "data.num_workers=0", "monitor=val_loss", "trainer.max_epochs=30"]
    printed = command("train", *words, "hydra.run.dir=run", "early_stopping=2", "logger=[csv,tensorboard]")
    losses = [float(row["val_loss"]) for row in rows_of("run/metrics.csv") if row["val_loss"]]
    best, last = (torch.load(f"run/checkpoints/{name}.ckpt") for name in ("best", "last"))
    assert (best["epoch"], last["epoch"]) == (np.argmin(losses), np.argmin(losses) + 2)
    assert f"test_loss={min(losses):.4f}" in printed
    assert re.search(r"Checkpoint: \S+last.ckpt\nBest checkpoint: \S+best.ckpt", printed)
    assert len(re.findall(r"^Epoch \d+: ", printed, re.MULTILINE)) == len(losses)
    assert list(Path("run").glob("events.out.tfevents.*"))
    assert "slow:" not in printed
    resumed = ["ckpt_path=run/checkpoints/last.ckpt", f"trainer.max_epochs={len(losses) + 1}", "early_stopping=9"]
    command("train", *words, "hydra.run.dir=again", *resumed)
    assert torch.load("again/checkpoints/best.ckpt")["epoch"] == best["epoch"]
    assert [str(one.message) for one in recwarn if one.category is not ResourceWarning] == []


def test_the_last_checkpoint_is_written_after_every_epoch(pets, command, linear, monkeypatch):
    saved = []

    def note(model):
        saved.append(torch.load(path)["epoch"] if (path := Path("run/checkpoints/last.ckpt")).exists() else None)

    monkeypatch.setattr(classifier.Classifier, "on_train_epoch_start", note)
    words = [f"data.root={pets}", "hydra.run.dir=run", *TINY, "trainer.max_epochs=3", "data.valid_fraction=0"]
    assert "best.ckpt (the last, since nothing was validated)" in command("train", *words)
    assert saved == [None, 0, 1]


def test_labels_that_are_no_classes_are_refused(pets, command):
    (pets / "ages.csv").write_text("file,label\n" + "".join(f"{name},{name[5]}.5\n" for name in files_of(pets)))
    with pytest.warns(UserWarning, match="fractions"):
        assert "takes classes" in command("train", f"data.root={pets}/ages.csv", status=2)


def test_a_checkpoint_of_the_first_release_is_served_and_scored(command):
    release = PROJECT / "tests/release/fixtures/0.1.0"
    model, expected = load_classifier(release / "train.ckpt"), rows_of(release / "predicted.csv")
    scores = model(torch.stack([model.preprocess(release / "images" / row["file"]) for row in expected])).softmax(1)
    assert scores.max(1).values.tolist() == pytest.approx([float(row["confidence"]) for row in expected], abs=0.01)
    command("evaluate", release / "train.ckpt", release / "images", "--workers=0")
    assert scores_in()["accuracy"] == pytest.approx(np.mean([row["class"] == row["file"][:3] for row in expected]))
