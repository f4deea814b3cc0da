"""Data sets as they are published: each is read right, or is refused with a call that reads it right."""

import collections
import json
import os
import random
import re
import uuid
import warnings

import fsspec
import pytest

import lit_loaders
from lit_loaders import ArchiveSource, DataError, FolderSource, ImageDataModule
from lit_loaders._base.notices import Notifier
from lit_loaders.catalog.catalog import Catalog
from lit_loaders.catalog.holdout import HoldOut
from lit_loaders.catalog.store import SourceStore
from lit_loaders.cli.config import instantiate
from lit_loaders.cli.opening import data_config
from lit_loaders.discovery.layouts.rules import RULES
from lit_loaders.storage.files import kept_listings
from tests.support import (
    CLASSES,
    PROJECT,
    build,
    check_labels,
    combinations,
    joined,
    module,
    printed_calls,
    write_tar,
    write_zip,
)


def coco(split):
    names = list(build({"images/{i}.png": split}))
    return json.dumps(
        {
            "info": {},
            "images": [{"id": 100 - n, "file_name": name, "width": 8, "license": 1} for n, name in enumerate(names)],
            "annotations": [{"id": n, "image_id": 100 - n, "category_id": n % 3} for n in reversed(range(12))],
            "categories": [{"id": k, "name": CLASSES[k]} for k in (2, 0, 1)],
        },
        indent=1,
    ).encode()


FOLDERS = {"train/{c}/{i}.png": "train", "test/{c}/{i}.png": "test"}
KAGGLE = {"train_images/{i}.png": "train", "test_images/{i}.png": "test"}
READ = {
    "a wrapper": ({"pets/{c}/{i}.png": "train", "README.md": b"x", "docs/a.pdf": b"x"}, "train"),
    "two wrappers above splits": ({f"a/b/{name}": split for name, split in FOLDERS.items()}, "train test"),
    "train/train": ({"train/train/{c}/{i}.png": "train", "test/test/{i}.png": "test"}, "train test?"),
    "seg_train": (
        {"seg_train/seg_train/{c}/{i}.png": "train", "seg_test/seg_test/{c}/{i}.png": "test"},
        "train test",
    ),
    "training_set": ({"data/training_set/{c}/{i}.png": "train", "data/test_set/{c}/{i}.png": "test"}, "train test"),
    "TrainData": ({"TrainData/{c}/{i}.png": "train", "val2017/{c}/{i}.png": "valid"}, "train valid"),
    "a copy within": (FOLDERS | {f"xray/{name}": split for name, split in FOLDERS.items()}, "train test"),
    "Kaggle": (
        KAGGLE
        | {
            "train.csv": ("train", "image_id,label", "{i}.png,{k}"),
            "sample_submission.csv": ("test", "image_id,label", "{i}.png,0"),
            "label_map.json": b'{"0": "ant"}',
        },
        "train test?",
    ),
    "Kaggle's test.csv": (
        KAGGLE | {"train.csv": ("train", "id,age,target", "{i},{h},{k}"), "test.csv": ("test", "id,age", "{i},{h}")},
        "train test?",
    ),
    "ids that repeat": (
        {"train/{n}.png": "train", "test/{n}.png": "test", "trainLabels.csv": ("train", "id,label", "{n},{c}")},
        "train test?",
    ),
    "labels.csv": (
        {"train/{i}.png": "train", "test/{i}.png": "test", "labels.csv": ("train", "id,breed", "{i},{c}")},
        "train test?",
    ),
    "one table for two folders": (
        {"train/{i}.png": "train", "val/{i}.png": "valid", "labels.csv": ("train valid", "id,label", "{i},{c}")},
        "train valid",
    ),
    "a split column": (
        {"images/{i}.png": "train", "images/{i}.PNG": "test"}
        | {"data.csv": ("train test", "file,kind,split", "{i},{c},{s}")},
        "train test",
    ),
    "Hugging Face": (
        {"train/{i}.png": "train", "train/metadata.csv": ("train", "file_name,label", "{i}.png,{c}")}
        | {"test/x/{i}.png": "test", "test/metadata.jsonl": ("test", '{{"file_name": "x/{i}.png", "label": "{c}"}}')},
        "train test",
    ),
    "Roboflow": (
        {"train/{i}.rf.a.png": "train", "valid/{i}.rf.a.png": "valid", "README.roboflow.txt": b"x"}
        | {
            f"{split}/_classes.csv": (split, "filename, ant, bee, cat", "{i}.rf.a.png, {is0}, {is1}, {is2}")
            for split in ("train", "valid")
        },
        "train valid",
    ),
    "Tiny-ImageNet": (
        {"t/train/{c}/images/{i}.png": "train", "t/val/images/{i}.png": "valid", "t/test/images/{i}.png": "test"}
        | {"t/val/val_annotations.txt": ("valid", "{i}.png\t{c}\t0\t{n}\t44\t62"), "t/wnids.txt": b"ant\nbee\ncat\n"},
        "train valid test?",
    ),
    "HAM10000": (
        {"HAM_images_part_{h}/{i}.png": "train", "HAM_metadata.csv": ("train", "image_id,dx", "{i},{c}")},
        "train",
    ),
    "Food-101": (
        {"images/{c}/{i}.png": "train", "images/{c}/{i}.PNG": "test", "meta/classes.txt": b"ant\nbee\ncat\n"}
        | {f"meta/{split}.txt": (split, "{c}/{i}") for split in ("train", "test")},
        "train test",
    ),
    "CelebA": (
        {
            "img/img/{i}.png": "train",
            "list_attr.txt": ("train", "12", "ant bee cat ", "{i}.png {sign0}  {sign1} {sign2}"),
        },
        "train",
    ),
    "COCO": (
        {"images/{i}.png": "train", "annotations/train.json": coco("train")},
        "train",
    ),
    "class numbers beside numbered files": (
        {"images/{n}.png": "train", "classes.txt": b"1 ant\n2 bee\n", "y.csv": ("train", "id,label", "{n},{c}")},
        "train",
    ),
    "facts beside class folders": (
        {"{c}/{i}.png": "train", "metadata.csv": ("train", "file,camera", "{c}/{i}.png,{h}")},
        "train",
    ),
    "class folders that lists divide": (
        {"{c}/{i}.png": "train", "{c}/{i}.PNG": "test"}
        | {"train.csv": ("train", "file,label", "{c}/{i}.png,{c}"), "test.csv": ("test", "file,label", "{c}/{i},{c}")},
        "train test",
    ),
    "all labels beside lists of names": (
        {"images/{i}.png": "train", "images/{i}.PNG": "test", "labels.csv": ("train test", "file,label", "{i},{c}")}
        | {"train_val_list.txt": ("train", "{i}.png"), "test_list.txt": ("test", "{i}.PNG")},
        "train test",
    ),
    "a table above split folders": (
        {"data/train/{i}.png": "train", "data/test/{i}.png": "test"}
        | {"metadata.csv": ("train test", "file_name,label", "data/{s}/{i}.png,{c}")},
        "train test",
    ),
    "names that both splits have": (
        {"train/{n}.png": "train", "valid/{n}.png": "valid"}
        | {"labels.csv": ("train valid", "file,label,split", "{n}.png,{c},{s}")},
        "train valid",
    ),
    "dev.csv": (
        {"images/{i}.png": "train", "images/{i}.PNG": "valid"}
        | {"train.csv": ("train", "id,label", "{i},{c}"), "dev.csv": ("valid", "id,label", "{i},{c}")},
        "train valid",
    ),
    "placeholders": (
        KAGGLE
        | {"train.csv": ("train", "id,ant,bee,cat", "{i},{is0},{is1},{is2}")}
        | {"sample.csv": ("test", "id,ant,bee,cat", "{i},0,0,0")},
        "train test?",
    ),
    "other facts in test.csv": (
        KAGGLE | {"train.csv": ("train", "id,label", "{i},{k}"), "test.csv": ("test", "id,site", "{i},{h}")},
        "train test?",
    ),
    "classes that are named like other columns": (
        {"train/{i}.png": "train", "train/_classes.csv": ("train", "filename,fold,video,y", "{i},{is0},{is1},{is2}")},
        "train",
    ),
    "paths from another machine": (
        KAGGLE | {"train.csv": ("train", "path,label", "/kaggle/input/x/train_images/{i}.png,{c}")},
        "train test?",
    ),
    "DICOM files beside the photos": (
        {"jpeg/train/{i}.png": "train", "train/{i}.dcm": "mask", "train.csv": ("train", "id,label", "{i},{c}")},
        "train",
    ),
    "boxes beside class folders": (
        FOLDERS | {"train_boxes.csv": ("train", "file,x,y,w,h", "train/{c}/{i}.png,{n},{h},5,5")},
        "train test",
    ),
    "icons with a table of their own": (
        FOLDERS | {"meta/{k}.png": "mask", "meta.csv": b"path,label\nmeta/0.png,0\nmeta/1.png,1\nmeta/2.png,2\n"},
        "train test",
    ),
    "figures beside a wrapper": ({"pets/{c}/{i}.png": "train", "figures/{k}.png": "mask"}, "train"),
    "masks in the class folders": ({"{c}/images/{i}.png": "train", "{c}/masks/{i}.png": "mask"}, "train"),
    "splits in the class folders": ({"{c}/train/{i}.png": "train", "{c}/test/{i}.png": "test"}, "train test"),
    "a name for test alone": ({"rps/{c}/{i}.png": "train", "rps-test-set/{c}/{i}.png": "test"}, "train test"),
    "train_mini": ({"train_mini/{c}/{i}.png": "train", "val/{c}/{i}.png": "valid"}, "train valid"),
    "a table that agrees": (
        FOLDERS | {"birds.csv": ("train test", "filepaths,labels,data set", "{s}/{c}/{i}.png,{c},{s}")},
        "train test",
    ),
}
# The first call that each refusal prints is the right one.
REFUSED = {
    "Oxford Pets": (
        {"images/{i}.png": "train", "annotations/trimaps/{i}.png": "mask"}
        | {
            "annotations/list.txt": ("train", "#Image CLASS-ID SPECIES BREED ID", "#ID: 1:3 Class ids", "{i} {k} 1 {h}")
        },
        "train",
        "images could be .*/images.*/trimaps",
    ),
    "Oxford Pets' splits": (
        {"images/{i}.png": "train", "images/{i}.PNG": "test", "annotations/trimaps/{i}.png": "mask"}
        | {"annotations/trainval.txt": ("train", "{i} {k} 1 {h}"), "annotations/test.txt": ("test", "{i} {k} 1 {h}")},
        "train test",
        "label could be 'column 2', 'column 3'",
    ),
    "masks in doubled folders": (
        {"images/images/{i}.png": "train", "annotations/annotations/trimaps/{i}.png": "mask"}
        | {"annotations/annotations/list.txt": ("train", "{i} {k}")},
        "train",
        "images could be .*/images.*/trimaps",
    ),
    "numbered folders": (
        {"site{h}/{i}.png": "train", "metadata.csv": ("train", "file_name,species", "site{h}/{i}.png,{c}")},
        "train",
        "metadata.csv",
    ),
    "two label files": (
        KAGGLE | {"train.csv": ("train", "id,label", "{i},{c}"), "train_old.csv": ("train", "id,label", "{i},{h}")},
        "train test?",
        "train.csv.*train_old.csv",
    ),
    "several columns": (
        KAGGLE | {f"{s}.csv": (s, "id,age,dx", "{i},{n},{c}") for s in ("train", "test")},
        "train test",
        "label could be 'dx', 'age'",
    ),
    "several columns in each split": (
        {f"{s}/{{i}}.png": s for s in ("train", "test")}
        | {f"{s}/metadata.csv": (s, "file_name,age,dx", "{i}.png,{n},{c}") for s in ("train", "test")},
        "train test",
        "label could be",
    ),
    "CheXpert": (
        {
            "train/{i}.png": "train",
            "train.csv": ("train", "Path,Sex,ant,bee,cat", "train/{i}.png,F,{is0},{sign1},{is2}"),
        },
        "train",
        "replace could be",
    ),
    "folders that are no classes": (
        {"north{h}/{i}.png": "train", "labels.csv": ("train", "file,label", "north{h}/{i}.png,{c}")},
        "train",
        "labels.csv",
    ),
    "two sizes": (
        {f"{size}/{name}": split for name, split in FOLDERS.items() for size in ("large", "small")},
        "train test",
        "large.*small",
    ),
    "two folders for a split": (
        {"train/{c}/{i}.png": "train", "val/{c}/{i}.png": "valid", "valid/{c}/{i}.png": "valid"},
        "train valid",
        "'val' and 'valid'",
    ),
    "CUB-200": (
        {"images/{c}/{i}.png": "train", "images.txt": ("train", "{n} {c}/{i}.png")}
        | {"image_class_labels.txt": ("train", "{n} {k}")},
        "train",
        "Join the lists in a DataFrame",
    ),
}


def unpacked(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def uploaded(_, files):
    root = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{root}/{name}": data for name, data in files.items()})
    return root


@pytest.fixture(params=["folder", "zip", "remote"])
def publish(request, tmp_path):
    write = {"folder": unpacked, "zip": write_zip, "remote": uploaded}[request.param]
    return lambda files: write(tmp_path / ("it's a (1).zip" if write is write_zip else "it's a (1)"), files)


@pytest.mark.parametrize("name", READ)
def test_a_download_is_read_right(name, publish):
    layout, expected = READ[name]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(class|label|header)")
        check_labels(ImageDataModule(publish(build(layout))), expected)


@pytest.mark.soak
@pytest.mark.parametrize(("name", "through_hydra"), combinations(REFUSED, [True, False]))
def test_a_refusal_prints_calls_and_overrides_that_work(name, through_hydra, publish):
    layout, expected, reason = REFUSED[name]
    root = publish(build(layout))
    with pytest.raises(DataError, match=reason) as caught:
        ImageDataModule(root).setup()
    (data, overrides), *others = printed_calls(caught.value)
    if through_hydra:
        data = instantiate(data_config([str(root), *overrides]), "data")
    check_labels(data, expected)
    for other, _ in others:
        assert other.sample_names("train")


def test_archives_that_were_not_unpacked_go_with_their_table(tmp_path):
    root = unpacked(tmp_path / "root", build({"train.csv": ("train", "id,label", "{i},{c}")}))
    write_zip(root / "train.zip", build({"train/{i}.png": "train"}))
    write_tar(root / "test.tar", build({"test/{i}.png": "test"}))
    check_labels(ImageDataModule(root), "train test?")
    assert sum(len(labels) for _, labels in module(root, num_workers=1, cache="disk").train_dataloader()) == 12


def test_a_table_that_numbers_the_folders_otherwise_is_used_for_every_split_or_named(tmp_path):
    folders = {"train/{c}/{i}.png": "train", "test/{i}.png": "test"}
    tables = {
        "train.csv": ("train", "file,label", "train/{c}/{i},<{k}>"),
        "test.csv": ("test", "file,label", "{i},<{k}>"),
    }
    files = build(folders | tables)
    for name in tables:
        files[name] = re.sub(rb"<(\d)>", lambda found: b"%d" % (2 - int(found[1])), files[name])
    data = module(root := unpacked(tmp_path / "root", files), eval_transform=False, train_transform=False)
    for loader in (data.train_dataloader(), data.test_dataloader()):
        images, labels = joined(loader)
        assert (2 - images[:, 0, 2, 2] // 80).tolist() == labels.tolist()
    (root / "train.csv").unlink()
    with pytest.warns(UserWarning, match="test.csv has numbers for labels.*'ant', 'bee', 'cat'"):
        module(root).setup()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"folds.csv": ("train", "file,label,fold", "{c}/{i}.png,{c},{h}")}, "gives folds.*train=ManifestSource"),
        ({"train_test_split.txt": ("train", "x{n} {h}")}, "training data, since 'train_test_split.txt'"),
    ],
)
def test_splits_and_folds_that_are_not_used_are_named(tables, message, tmp_path):
    with pytest.warns(UserWarning, match=message):
        module(unpacked(tmp_path / "root", build({"{c}/{i}.png": "train"} | tables))).setup()


def test_unreadable_split_lists_beside_only_a_test_folder_are_ignored(tmp_path):
    files = build({"test/{c}/{i}.png": "test", "train_test_split.txt": ("train", "x{n} {h}")})
    assert len(module(unpacked(tmp_path / "root", files)).sample_names("test")) == 12


def test_splits_that_are_numbered_may_stand_in_a_list_of_their_own(tmp_path):
    layout = {f"images/{{i}}.{split}.png": split for split in ("train", "valid", "test")}
    files = build(layout | {"labels.csv": ("train valid test", "file,label", "{i}.{s}.png,{c}")})
    rows = [f"{name[7:]},{['train', 'valid', 'test'].index(name[12:-4])}" for name in files if name[0] == "i"]
    files["partition.csv"] = "\n".join(["file,partition", *rows]).encode()
    check_labels(ImageDataModule(unpacked(tmp_path / "root", files)), "train valid test")


def test_a_hub_clone_is_read_by_its_parquet_files(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    root = unpacked(tmp_path / "clone", {"README.md": b"x", "plain_text/.keep": b""})
    for split in ("train", "test"):
        files = build({"{i}.png": split})
        rows = [{"img": {"bytes": data, "path": name}, "label": n % 3} for n, (name, data) in enumerate(files.items())]
        pq.write_table(pa.Table.from_pylist(rows), root / f"plain_text/{split}-00000-of-00001.parquet")
    check_labels(ImageDataModule(root), "train test")


@pytest.mark.parametrize("classes", [("bus", "car", "train"), ("bullet_train", "cat", "test_tube")])
def test_classes_with_a_splits_name_stay_classes(classes, publish):
    names = dict(zip(CLASSES, classes, strict=True))
    files = {names[name[:3]] + name[3:]: data for name, data in build({"{c}/{i}.png": "train"}).items()}
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_labels(ImageDataModule(publish(files)), "train")


def test_a_lone_folder_of_a_known_class_is_no_wrapper(tmp_path):
    root = unpacked(tmp_path / "root", build({"train/{c}/x/{i}.png": "train", "val/bee/{h}/{i}.png": "valid"}))
    for data in (
        module(root),
        module(train=root / "train", valid=root / "val"),
        module(valid=root / "val", classes=CLASSES),
    ):
        assert data.class_counts("valid").tolist() == [0, 12, 0]


def test_an_explicit_source_is_obeyed_and_a_plain_reading_keeps_its_fingerprint(tmp_path):
    files = build(READ["a wrapper"][0])
    root, archive = unpacked(tmp_path / "root", files), write_zip(tmp_path / "a.zip", files)
    with pytest.warns(UserWarning, match="single class, 'pets'"):
        module(train=FolderSource(root)).setup()

    def fingerprint(**data):
        return module(**data).train_dataloader().dataset.fingerprint

    assert fingerprint(root=root) == fingerprint(train=FolderSource(root / "pets"))
    assert fingerprint(root=archive) == fingerprint(train=ArchiveSource(archive))


def test_splits_given_as_train_are_refused_with_the_call_for_root(tmp_path):
    root = unpacked(tmp_path / "root", build(READ["seg_train"][0]))
    with pytest.raises(DataError, match="root=") as caught:
        module(train=root).setup()
    data, overrides = printed_calls(caught.value)[0]
    check_labels(data, "train test")
    check_labels(instantiate(data_config([f"data.train={root}", *overrides]), "data"), "train test")


def test_ambiguous_training_data_is_offered_as_train_even_if_valid_is_opened_first(tmp_path):
    specs = {
        "train": unpacked(tmp_path / "sizes", build(REFUSED["two sizes"][0])),
        "valid": unpacked(tmp_path / "valid", build({"{c}/{i}.png": "valid"})),
    }
    catalog = Catalog(specs.get, SourceStore(), Notifier(), HoldOut())
    with pytest.raises(DataError, match=r"ImageDataModule\(train=") as caught:
        catalog.given_sets("valid")
    assert "valid=" not in str(caught.value)


@pytest.mark.parametrize("seed", range(40))
def test_wrapping_renaming_and_clutter_give_the_same_samples_or_a_refusal(seed, tmp_path):
    dice = random.Random(seed)
    affix = dice.choice(["{}", "{}_set", "seg_{}", "{} images", "{}2019", "Plants-{}", "{}_data"])
    above = "".join(dice.sample(["archive/", "v1.0/", "data/", "Pets (1)/", "images/", "labels/"], dice.randrange(3)))
    layout = {}
    for split, names in {
        "train": ["train", "Training"],
        "valid": ["val", "validation"],
        "test": ["TEST", "test"],
    }.items():
        name = affix.format(dice.choice(names))
        layout[f"{above}{name}/{dice.choice(['', '', f'{name}/', 'images/'])}{{c}}/{{i}}.png"] = split
    files = build(layout)
    folders = sorted({name[: end.end()] for name in files for end in re.finditer("^|/", name)})
    clutter = ["README.txt", "LICENSE", ".DS_Store", "__MACOSX/._a.png", "docs/paper.pdf", "classes.txt", "info.json"]
    files |= {dice.choice(folders) + name: b"ant\nbee\ncat\n" for name in dice.sample(clutter, 4)}
    root = dice.choice([unpacked, write_zip, write_tar, uploaded])
    root = root(tmp_path / {write_zip: "a.zip", write_tar: "a.tar"}.get(root, "a"), files)
    check_labels(ImageDataModule(root), "train valid test")


@pytest.mark.parametrize("name", ["a wrapper", "seg_train", "Kaggle", "Tiny-ImageNet", "Food-101"])
def test_deciding_adds_no_listing_and_a_second_start_lists_none(name, tmp_path, monkeypatch):
    root, scandir, listed = unpacked(tmp_path / "root", build(READ[name][0])), os.scandir, collections.Counter()
    monkeypatch.setattr(os, "scandir", lambda path: listed.update([str(path)]) or scandir(path))
    (data := module(root)).setup()
    deciding = listed.copy()
    listed.clear()
    module(root).setup()
    assert not listed
    monkeypatch.setenv("LIT_LOADERS_CACHE", str(tmp_path / "new"))
    kept_listings.clear()
    for path in filter(None, map(data.source, ("train", "valid", "test"))):
        getattr(lit_loaders, path.part.call.kind)(path)
    assert [path for path, count in deciding.items() if count > max(1, listed[path]) and os.path.isdir(path)] == []


def test_a_new_label_file_is_noticed(tmp_path):
    root = unpacked(tmp_path / "root", build(KAGGLE))
    data = module(root)
    with pytest.raises(DataError, match="train_images has 12 images and no labels"):
        data.setup()
    unpacked(root, build({"train.csv": ("train", "id,label", "{i},{c}")}))
    data.close()
    check_labels(data, "train test?")


def test_the_manual_shows_the_rules():
    rows = [f"| {rule.contents} | {rule.result} |" for rule in RULES]
    assert "\n".join(rows) in (PROJECT / "docs/downloads.md").read_text()


@pytest.mark.parametrize("pattern", ["{s}/{c}/{i}.png", "{c}/{s}/{i}.png"])
def test_dev_is_validation_unless_there_is_another(pattern, publish):
    names = {"train": "train", "valid": "dev", "test": "test"}
    files = build({pattern.replace("{s}", name): split for split, name in names.items()})
    check_labels(ImageDataModule(publish(files)), "train valid test")


def test_dev_is_validation_in_a_column_but_not_beside_val_or_among_classes(tmp_path):
    files = build({"{i}.png": "train", "all.csv": ("train valid", "file,label,part", "{i}.png,{c},{s}")})
    files |= build({"{i}.png": "valid"}) | {"all.csv": files["all.csv"].replace(b",valid", b",dev")}
    check_labels(ImageDataModule(unpacked(tmp_path / "column", files)), "train valid")
    files = build({"train/{c}/{i}.png": "train", "val/{c}/{i}.png": "valid", "dev/{c}/{i}.png": "test"})
    check_labels(ImageDataModule(unpacked(tmp_path / "both", files)), "train valid")
    files = build({"dev/{i}.png": "train", "ops/{i}.png": "test"})
    assert module(unpacked(tmp_path / "classes", files)).classes == ["dev", "ops"]


def offers(root):
    with pytest.raises(DataError) as caught:
        ImageDataModule(root).setup()
    return [data for data, _ in printed_calls(caught.value)], str(caught.value)


def test_lists_with_a_fine_and_a_coarse_label_are_offered_for_every_split(tmp_path):
    layout = {}
    for split in ("train", "valid", "test"):
        layout[f"{split}/aisle{{h}}/{{c}}/{{i}}.png"] = split
        layout[f"{split}.txt"] = (split, f"{split}/aisle{{h}}/{{c}}/{{i}}.png, {{k}}, {{is0}}")
    (fine, coarse, folders), message = offers(unpacked(tmp_path / "root", build(layout)))
    check_labels(fine, "train valid test")
    assert coarse.class_counts("test").tolist() == [8, 4]
    assert folders.classes == ["aisle1", "aisle2"]
    assert re.findall(r"This leaves out .*", message) == re.findall(r"This leaves out .*test.txt.*valid.txt'.", message)
    assert message.count("This leaves out") == 1


def test_a_number_and_a_word_after_the_path_are_offered_as_columns_and_named_from_above(tmp_path):
    layout = {"src/data/images/{i}.png": "train", "src/data/labels.csv": ("train", "images/{i}.png  0.{h}  {c}")}
    root = unpacked(tmp_path / "root", build(layout | {"doc/overview.png": "mask"}))
    (_, by_word), _ = offers(root / "src/data")
    check_labels(by_word, "train")
    with pytest.warns(UserWarning, match="src/data/labels.csv is not used"):
        module(root).setup()


@pytest.mark.parametrize("has_trainval", [False, True])
def test_lists_without_labels_never_leave_one_splits_images_in_another(tmp_path, has_trainval):
    files = {}
    for split in ("train", "valid", "test"):
        files |= build({"JPEGImages/{i}.png": split, f"ImageSets/Main/{split}.txt": (split, "{i}")})
    if not has_trainval:
        with pytest.raises(DataError, match="no labels"):
            module(unpacked(tmp_path / "root", files)).setup()
        return
    files |= build({"ImageSets/Main/trainval.txt": ("train valid", "{i}")})
    (data,), message = offers(unpacked(tmp_path / "root", files))
    data.valid_fraction = 0
    assert [len(data.sample_names(split)) for split in ("train", "valid", "test")] == [12, 12, 12]
    assert re.search(r"This leaves out .*trainval.txt", message)


def test_calls_whose_splits_share_an_image_are_offered_if_there_are_no_others(tmp_path):
    table = ("file,kind,site", "{i}.png,{c},s{h}")
    files = build({"{i}.png": "train", "train.csv": ("train", *table)})
    files |= build({"{i}.png": "valid", "valid.csv": ("valid", *table)})
    files["train.csv"] += b"\n" + files["valid.csv"].splitlines()[-1]
    (data, _), _ = offers(unpacked(tmp_path / "root", files))
    with pytest.warns(UserWarning, match="are in both train and valid"):
        data.setup("fit")


@pytest.mark.parametrize("pattern", ["{}_set", "seg_{}", "{}2017"])
def test_dev_is_for_validation_under_trains_affix(tmp_path, pattern):
    folders = {pattern.format(name): split for name, split in [("train", "train"), ("dev", "valid"), ("test", "test")]}
    data = module(
        unpacked(tmp_path / "root", build({f"{name}/{{c}}/{{i}}.png": split for name, split in folders.items()}))
    )
    assert [pattern.format("dev") in name for name in data.sample_names("valid")] == [True] * 12


def test_a_refusal_whose_calls_all_fail_gives_their_error_instead(tmp_path):
    layout = {"{i}.png": "train", "train.csv": ("train", "file,kind,site", "{i}.png,{c},s{h}")}
    files = build(layout | {"valid.csv": ("valid", "file,kind,site", "{i}.png,x{c},x{h}")}) | build(
        {"{i}.png": "valid"}
    )
    calls, message = offers(unpacked(tmp_path / "root", files))
    assert calls == []
    assert re.search(r"None of these ways works.*valid.csv has the classes 'x", message)


@pytest.mark.parametrize("first", ["same", "a"])
def test_a_bare_name_in_two_folders_is_refused_by_name(tmp_path, first):
    files = dict.fromkeys(("cat/same.png", "dog/same.png", "cat/a.png", "dog/b.png"), b"")
    files["list.csv"] = f"file,label\n{first}.png,cat\nb.png,dog\nsame.png,dog\n".encode()
    with pytest.raises(DataError, match=r"'same.png', which could be any of"):
        module(unpacked(tmp_path / "root", files) / "list.csv").setup()
