import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from lit_loaders import DataError, ManifestSource
from lit_loaders.discovery.manifests.joins import JoinError
from lit_loaders.discovery.manifests.table import EmptyTableError
from lit_loaders.labels.decoding import decode_table
from tests.support import evaluated, joined, module, same

ROWS = [("ant/00.jpg", "fourmi é"), ("bee/01.jpg", "NA"), ("cat/02.jpg", "None")]
CLEAN = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)
BODY = CLEAN.partition("\n")[2]
FORMS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "excel's hint": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,\n").encode(),
    "title": ("Pets, exported in May\nLabels\n\n" + CLEAN).encode(),
    "spaces": CLEAN.replace(",", " ,  ").encode(),
    "upper case": ("File Name,CLASS\n" + BODY).encode(),
    "unusual header": ("foto,tier\n" + BODY).encode(),
    "no header": BODY.encode(),
    "title and no header": ("My pets\n" + BODY).encode(),
    "caffe": BODY.replace(",", " ").encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "no extensions": CLEAN.replace(".jpg", "").encode(),
    "no extensions or header": BODY.replace(".jpg", "").encode(),
    "pandas index": pd.DataFrame(ROWS, columns=["path", "label"]).to_csv().encode(),
    "json lines": "\n".join(json.dumps({"file": path, "label": label}) for path, label in ROWS).encode(),
    "parquet": pd.DataFrame(ROWS, columns=["path", "label"]).to_parquet(),
}


def written(pets, text, name="list.csv"):
    (pets / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return pets / name


def table(pets, header, *cells):
    return written(pets, header + "\n" + "".join(f"ant/{row:02}.jpg,{cell}\n" for row, cell in enumerate(cells)))


def read(source, pets):
    return [
        (source.name(i).removeprefix(f"{pets.as_posix()}/"), source.classes[source[i][1]]) for i in range(len(source))
    ]


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_equals_its_clean_twin(pets, form):
    assert read(ManifestSource(written(pets, FORMS[form])), pets) == ROWS


TEXTS = {
    "one cell": "7",
    "one short row": "0,cat",
    "one short row with accents": "0,AÇÃO",
    "a stray NUL": "0.jpg,a b\0\n1.jpg,é\n",
    "digits and punctuation": "".join(f"{row * 2654435761:x},[[{row};-1]|{{0.5}}]!!,±5°\n" for row in range(300)),
    "one late accent": "path,label\n" + "1.jpg,cat\n" * 2000 + "2.jpg,bête\n",
    "accents before signs": "1.jpg,«\xa0café\xa0»\n2.jpg,„Fuß“\n3.jpg,CAFÉ®\n",
    "the name of an encoding": "# coding: cp1252\n1.jpg,é\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", TEXTS)
def test_each_supported_encoding_gives_the_same_text(name, encoding):
    text = TEXTS[name] + "\n"
    for padding in ("", "\x1a", "\0" * 64):
        assert decode_table("list.csv", (text + padding).encode(encoding))[0] == text


@pytest.mark.parametrize("label", ["猫", "кошка", "🐱✓", "aж猫ก", "Ã©", "½±§¶¤", "\x01\x02é"])
def test_valid_utf8_is_never_taken_for_another_encoding(label):
    for text in (label, f"0,{label}", f"0,{label}\n", f"0,{label}\n" * 500):
        assert decode_table("list.csv", text.encode()) == (text, [])


@pytest.mark.parametrize("start", ["1.jpg,bête", "1.jpg,École", "1.jpg,猫", "1.jpg,Wrocław", "\ufeffpath,label"])
def test_a_file_that_is_only_partly_utf8_is_refused(pets, start):
    data = start.encode() + "\n2.jpg,bête\n".encode("cp1252")
    with pytest.raises(DataError, match="Save it as UTF-8"):
        ManifestSource(written(pets, data))


@pytest.mark.parametrize("data", [b"", b"\n\n", b"\xef\xbb\xbf", b",,\n,,\n"])
def test_an_empty_file_has_an_error_class_of_its_own(pets, data):
    with pytest.raises(EmptyTableError, match="is empty"):
        ManifestSource(written(pets, data))


def test_a_join_error_gives_its_reason_without_the_code(pets):
    with pytest.raises(JoinError, match="read_csv") as caught:
        ManifestSource(written(pets, "1 ant/00.jpg\n2 ant/01.jpg\n3 ant/02.jpg\n", "images.txt"))
    assert caught.value.reason == str(caught.value).partition("\n")[0]


def test_frames_and_lists_load_like_the_folder(pets):
    pairs = [(path, path.parent.name) for path in sorted(pets.glob("*/*.jpg"))]
    for data in (pairs, pd.DataFrame(pairs, columns=["image", "species"])):
        assert same(evaluated(data, num_workers=1), evaluated(pets))


def test_kaggle_ids_stay_text_and_are_found_in_the_namesake_folder(pets):
    for folder in ("train_images", "test_images"):
        (pets / folder).mkdir()
        for name in ("0012", "12"):
            shutil.copy(pets / "ant/00.jpg", pets / folder / f"{name}.jpg")
    source = ManifestSource(written(pets, "id,breed\n0012,007\n12,7\n", "train.csv"))
    assert read(source, pets) == [("train_images/0012.jpg", "007"), ("train_images/12.jpg", "7")]
    with pytest.raises(DataError, match="images=FOLDER"):
        ManifestSource(written(pets, "id,breed\n0012,a\n", "labels.csv"))


def test_plain_integers_are_class_indices(pets):
    data = module(valid=table(pets, "path,label", 3, 0, "3.0"))
    assert joined(data.val_dataloader())[1].tolist() == [3, 0, 3]
    assert data.num_classes == 4
    with pytest.warns(UserWarning, match="as_names"):
        module(table(pets, "path,label", 50432, 7)).setup()
    assert ManifestSource(pets / "list.csv", as_names=True).classes == ["50432", "7"]


def test_a_valid_table_is_read_by_trains_classes(pets):
    train = [(pets / "ant/00.jpg", label) for label in ("2", "10", "other")]
    assert joined(module(train=train, valid=train[:2]).val_dataloader())[1].tolist() == [1, 0]
    train = [(pets / "ant/00.jpg", label) for label in ("a|b", "c")]
    assert joined(module(train=train, valid=train[1:]).val_dataloader())[1].tolist() == [[0, 0, 1]]


@pytest.mark.filterwarnings("ignore:.*several labels")
@pytest.mark.parametrize(
    "rows",
    [
        ("path,labels", "a|b", "b", "a"),
        ("path,tags", "a b", "b", "a"),
        ("path,label", '"a, b"', "b", "a"),
        ("path,label", "\"['a', 'b']\"", "['b']", "['a']"),
        ("path,label", "0 1", "1", "0"),
        ("path,a,b", "1,1", "0,1", "TRUE,0.0"),
    ],
)
def test_several_labels_become_multi_hot(pets, rows):
    labels = evaluated(table(pets, *rows), num_workers=1)[1]
    assert labels.tolist() == [[1, 1], [0, 1], [1, 0]]
    assert labels.is_floating_point()


def test_names_with_spaces_or_commas_are_single_labels(pets):
    names = ["golden retriever", "labrador retriever", "tench, Tinca tinca"]
    assert ManifestSource(table(pets, "path,label", *(f'"{name}"' for name in names))).classes == names


def test_soft_targets_and_several_target_columns(pets):
    assert np.allclose(evaluated(table(pets, "path,a,b", "0.25,0.75", "1,0"))[1], [[0.25, 0.75], [1, 0]])
    path = table(pets, "path,kind,legs,weight,split", "x,6,0.5,train", "y,4,2.5,train", "y,6,1.5,val")
    data = module(ManifestSource(path, label=["kind", "legs", "weight"]), num_workers=1)
    ((_, targets),) = data.val_dataloader()
    assert {name: values.tolist() for name, values in targets.items()} == {"kind": [1], "legs": [6], "weight": [1.5]}
    assert data.target_classes["kind"] == ["x", "y"]


def test_split_and_group_columns(pets):
    data = module(table(pets, "path,label,split", "a,train", "b,Train", "b,val", "a,test"))
    assert [len(data.sample_names(split)) for split in ("train", "valid", "test")] == [2, 1, 1]
    assert joined(data.val_dataloader())[1].tolist() == [1]
    data = module(table(pets, "path,label,Patient ID", *(f"a,p{row // 3}" for row in range(12))), valid_fraction=0.25)
    assert len({int(name[-6:-4]) // 3 for name in data.sample_names("valid")}) == 1
    assert len(data.sample_names("valid")) == 3
    with pytest.raises(DataError, match=r"'p1'.*both train and valid"):
        module(table(pets, "path,label,patient,split", "a,p1,train", "a,p1,valid")).setup()
    with pytest.raises(DataError, match="class 'b'"):
        module(table(pets, "path,label,split", "a,train", "b,valid")).setup()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nant/00.jpg,a\n\nant/01.jpg,\n", "row 4 has an empty 'label'"),
        ("path,label\nant/00.jpg,a\nant/99.jpg,a\n", "row 3 names 'ant/99.jpg'"),
        ("ant/99,a\nant/00,a\n", "row 1 names 'ant/99'"),
        ("path,colour,size\nant/00.jpg,red,big\n", "'colour', 'size'"),
        ("before,after,label\nant/00.jpg,ant/01.jpg,a\n", "'before', 'after'"),
        ("path,label\nant/00.jpg,a,b\n", "row 2 has 3 cells"),
        ('path,label\nant/00.jpg,"a\nant/01.jpg,b\nant/02.jpg,b\n', "row 2"),
        ('path,label\nant/00.jpg,"a\nant/01.jpg,b', "row 2"),
        ("path,label,split\nant/00.jpg,a,trian\n", "row 2 has the split 'trian'"),
        ("path,labels\nant/00.jpg,toy poodle\nant/01.jpg,poodle\n", "separator"),
        ("path,label\n", "no images"),
    ],
)
def test_a_fault_names_its_row_or_the_columns_to_choose_from(pets, text, message):
    with pytest.raises((DataError, FileNotFoundError), match=message):
        ManifestSource(written(pets, text))


def test_a_changed_manifest_or_a_removed_file_is_noticed(pets):
    assert ManifestSource(table(pets, "path,label", "a")).classes == ["a"]
    assert ManifestSource(table(pets, "path,label", "b")).classes == ["b"]
    (pets / "ant/00.jpg").unlink()
    with pytest.raises(FileNotFoundError, match="row 2"):
        ManifestSource(pets / "list.csv")


def test_a_missing_file_is_never_taken_from_another_splits_folder(pets):
    shutil.copytree(pets / "ant", pets / "train"), shutil.copytree(pets / "bee", pets / "test")
    (pets / "train/01.jpg").unlink()
    with pytest.raises(FileNotFoundError, match="row 3"):
        ManifestSource(written(pets, "id,label\n00,a\n01,a\n02,a\n", "train.csv"))


def test_a_download_in_parts(tmp_path, pets):
    for part in "12":
        (tmp_path / f"nih/images_{part}/images").mkdir(parents=True)
        shutil.copy(pets / "ant/00.jpg", tmp_path / f"nih/images_{part}/images/{part}.jpg")
    source = ManifestSource(written(tmp_path / "nih", "Image Index,Finding Labels\n1.jpg,a\n2.jpg,b\n"))
    assert read(source, tmp_path / "nih") == [("images_1/images/1.jpg", "a"), ("images_2/images/2.jpg", "b")]


def test_labels_of_other_shapes_and_types(pets):
    assert evaluated(written(pets, "ant/00.jpg 0 0 1\nant/01.jpg 1 -1 0\n", "a.txt"))[1].tolist() == [
        [0, 0, 1],
        [1, 0, 0],
    ]
    assert evaluated([(pets / "ant/00.jpg", label) for label in torch.arange(12)])[1].tolist() == list(range(12))
    assert ManifestSource(table(pets, "Image,Id,fold", "w1,0", "w1,1", "w2,0")).classes == ["w1", "w2"]
    with pytest.raises(DataError, match="separator"):
        ManifestSource(written(pets, "path;score\nant/00.jpg;1,5\nant/01.jpg;2,25\n"))


def test_splits_agree_on_what_numbers_mean(pets):
    def valid_labels(train, valid, **settings):
        train, valid = ([(pets / "ant/00.jpg", label) for label in labels] for labels in (train, valid))
        return joined(module(train=train, valid=valid, **settings).val_dataloader())[1]

    assert valid_labels([0, 1, 2], [1, 2], classes=["1", "2", "3"]).tolist() == [1, 2]
    assert valid_labels([1, 2, 3], [1, 2], classes=["1", "2", "3"]).tolist() == [0, 1]
    with pytest.warns(UserWarning, match="fractions"):
        assert valid_labels([1.5, 2], [3, 1]).is_floating_point()
        with pytest.raises(DataError, match="as_names"):
            valid_labels(["1.5", "x"], ["1.5"])


def test_invisible_characters_make_no_class_and_a_stray_text_among_indices_is_pointed_out(pets):
    assert ManifestSource(table(pets, "path,label", "a b", "a\xa0b", "a b\0")).classes == ["a b"]
    with pytest.warns(UserWarning, match="because of 'n/a'"):
        module(table(pets, "path,label", 0, 1, "n/a")).setup()
