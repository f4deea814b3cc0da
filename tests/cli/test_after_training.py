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
from omegaconf import OmegaConf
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
    assert "Stopped early, after 2 validation(s) without a better val_loss." in printed
    resumed = ["ckpt_path=run/checkpoints/last.ckpt", f"trainer.max_epochs={len(losses) + 1}", "early_stopping=9"]
    command("train", *words, "hydra.run.dir=again", *resumed)
    assert torch.load("again/checkpoints/best.ckpt")["epoch"] == best["epoch"]
    assert [str(one.message) for one in recwarn if one.category is not ResourceWarning] == []


def test_of_equal_accuracies_the_lower_loss_is_best(pets, command, linear, monkeypatch):
    def evaluate(model, batch, prefix):
        accuracy, loss = [(0.5, 3), (0.75, 4), (0.75, 2), (0.75, 3), (0.25, 1)][model.current_epoch]
        model.log_dict({"val_acc": accuracy, "val_loss": float(loss)}, batch_size=1)

    monkeypatch.setattr(classifier.Classifier, "_evaluate", evaluate)
    command("train", f"data.root={pets}", "hydra.run.dir=run", *TINY, "trainer.max_epochs=5")
    assert sorted(os.listdir("run/checkpoints")) == ["best.ckpt", "last.ckpt"]
    assert torch.load("run/checkpoints/best.ckpt")["epoch"] == 2


def test_a_doubt_is_said_once_and_a_list_of_classes_settles_it(pets, command, linear, recwarn):
    rows = [f"{name},{5 * number}" for number, name in enumerate(files_of(pets))]
    (pets / "ids.csv").write_text("\n".join(["file,label", *rows]))
    words = [f"data.root={pets}/ids.csv", "hydra.run.dir=run", *TINY]
    assert command("train", *words).count("only 36 of 0 to 175 occur") == 1
    warned = [str(one.message)[:23] for one in recwarn if issubclass(one.category, UserWarning)]
    assert warned == ["There is no valid split"]
    assert "held none of it out" in command(
        "evaluate", "run/checkpoints/best.ckpt", words[0], "--split=valid", status=2
    )
    assert "Warning" not in command("preview", words[0], "--samples", "ant/00.jpg", f"data.classes={list(range(176))}")


def test_predict_gives_the_labels_that_a_folders_table_has(trained, pets, command):
    (pets / "ant/labels.csv").write_text("file,label\n00.jpg,cat\n02.jpg,bee\n")
    command("predict", trained[1], pets / "ant", "--workers=0")
    assert [row["label"] for row in rows_of()] == ["cat", "", "bee", *[""] * 9]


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
    assert "takes classes" in command("train", f"data.root={pets}/ages.csv", status=2)


def test_a_checkpoint_of_the_first_release_is_served_and_scored(command):
    release = PROJECT / "tests/release/fixtures/0.1.0"
    model, expected = load_classifier(release / "train.ckpt"), rows_of(release / "predicted.csv")
    scores = model(torch.stack([model.preprocess(release / "images" / row["file"]) for row in expected])).softmax(1)
    assert scores.max(1).values.tolist() == pytest.approx([float(row["confidence"]) for row in expected], abs=0.01)
    command("evaluate", release / "train.ckpt", release / "images", "--workers=0")
    assert scores_in()["accuracy"] == pytest.approx(np.mean([row["class"] == row["file"][:3] for row in expected]))


def test_numbers_in_a_table_can_be_named_and_a_doubt_about_them_is_said(trained, pets, command):
    command("evaluate", trained[1], pets, "--workers=0", "--out=by_name")
    rows = [f"{name},{2 - CLASSES.index(name[:3])}" for name in files_of(pets)]
    (table := pets / "numbers.csv").write_text("\n".join(["file,label", *rows]))
    assert "taken to count the model's classes" in command("evaluate", trained[1], table, "--workers=0")
    command("evaluate", trained[1], table, "--workers=0", "data.classes=[cat,bee,ant]")
    assert scores_in() == scores_in("by_name")
    command("predict", trained[1], table, "--workers=0", "data.classes=[cat,bee,ant]")
    assert [row["label"] for row in rows_of()] == [name[:3] for name in files_of(pets)]
    assert "does not know" in command("evaluate", trained[1], table, "data.classes=[cat,bee,dog]", status=2)


def test_evaluate_says_where_the_label_column_is_not_that_of_training(pets, command, linear):
    rows = [f"{name},{number % 2},{number % 3}" for number, name in enumerate(files_of(pets))]
    (pets / "two.csv").write_text("\n".join(["file,label,grade", *rows]))
    column = ["data=manifest", "data.train.label=grade"]
    command("train", f"data.root={pets}/two.csv", *column, "hydra.run.dir=run", *TINY)
    words = ["evaluate", "run/checkpoints/best.ckpt", pets / "two.csv", "--workers=0"]
    assert "trained on the column 'grade'" in command(*words)
    assert "Warning" not in command(*words, *column, "--split=valid")


def test_a_model_of_selected_classes_is_scored_on_those_that_the_data_has(pets, command, linear):
    rows = [f"{name},{CLASSES.index(name[:3])}" for name in files_of(pets)]
    (table := pets.with_name("numbers.csv")).write_text("\n".join(["file,label", *(f"pets/{row}" for row in rows)]))
    choice = ["data.classes=[ant,bee,cat]", "data.select.classes=[cat,ant]"]
    command("train", f"data.root={table}", *choice, "hydra.run.dir=run", *TINY)
    words = ["evaluate", "run/checkpoints/best.ckpt"]
    assert "12 sample(s) are of classes that select leaves out" in command(*words, table, "--workers=0", "--out=table")
    command(*words, pets, "--workers=0")
    assert scores_in() == scores_in("table")
    assert "training held out" in command(*words, table, "--workers=0", "--split=valid")
    shutil.rmtree(pets / "cat")
    command(*words, pets, "--workers=0")
    assert {name: one["samples"] for name, one in scores_in()["classes"].items()} == {"cat": 0, "ant": 12}


def test_an_override_of_evaluate_is_obeyed_or_refused(trained, pets, command):
    checkpoint = torch.load(trained[1])
    checkpoint["ImageDataModule"]["preprocessing"]["crop"]["resize"] = 36
    torch.save(checkpoint, "resized.ckpt")
    make_folder(pets, ["dog"], 2)
    words = ["evaluate", "resized.ckpt", pets, "--workers=0", "data.select.classes=[cat,bee]"]
    assert "EvalCrop to 64 x 64" in command(*words, "data.image_size=64", "data.valid_fraction=0.25")
    assert [one["samples"] for one in scores_in()["classes"].values()] == [0, 12, 12]
    assert "Training had data.fold=None" in command(*words, "data.fold=1", status=2)


def test_predict_takes_a_split_and_labels_only_the_classes_that_it_knows(trained, pets, tmp_path, command):
    for split in ("train", "valid"):
        make_folder(tmp_path / "root" / split, count=2)
    assert "Choose one with --split" in command("predict", trained[1], tmp_path / "root", status=2)
    command("predict", trained[1], tmp_path / "root", "--split=valid", "--workers=0")
    assert [(row["file"][:9], row["label"]) for row in rows_of()[::2]] == [(f"valid/{one}", one) for one in CLASSES]
    make_folder(tmp_path / "root/test", ["bee", "dog"], 1)
    assert "2 rows for the test split" in command("predict", trained[1], tmp_path / "root", "--workers=0")
    assert [row["label"] for row in rows_of()] == ["bee", ""]


def test_a_moved_run_resumes_with_its_best_checkpoint_and_its_metrics(pets, tmp_path, command, linear):
    words = [f"data.train={pets}", f"data.valid={make_folder(tmp_path / 'others', seed=5)}", *TINY, "early_stopping=1"]
    command("train", *words, "hydra.run.dir=run")
    Path("run").rename("moved")
    resumed = [*words, "ckpt_path=moved/checkpoints/last.ckpt"]
    assert "none was saved" not in command("train", *resumed, "hydra.run.dir=finished")
    assert Path("finished/checkpoints/best.ckpt").read_bytes() == Path("moved/checkpoints/best.ckpt").read_bytes()
    command("train", *resumed, "hydra.run.dir=moved", "trainer.max_epochs=6", "early_stopping=9")
    assert torch.load("moved/checkpoints/last.ckpt")["epoch"] == 5
    assert sorted(os.listdir("moved/checkpoints")) == ["best.ckpt", "last.ckpt"]
    assert {row["epoch"] for row in rows_of("moved/metrics.1.csv")} - {""} == {"0"}
    assert "was trained on this data" in command("evaluate", "moved/checkpoints/best.ckpt", pets, "--workers=0")


def test_a_saved_config_without_the_later_keys_and_a_sweep_flag_among_overrides(pets, command, linear):
    command("train", f"data.root={pets}", "-m", "data.fold=0,1", "hydra.sweep.dir=sweep", *TINY)
    config = OmegaConf.load("sweep/1/.hydra/config.yaml")
    del config.monitor, config.early_stopping, config.logger
    OmegaConf.save(config, "saved.yaml")
    assert "Best checkpoint" in command("train", "--config-path", Path.cwd(), "--config-name", "saved")
