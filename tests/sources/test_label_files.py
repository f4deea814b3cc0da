"""Label files as data sets publish them."""

import io
import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest

from lit_loaders import DataError, ImageDataModule, ManifestSource
from lit_loaders.cli.config import instantiate
from lit_loaders.cli.opening import data_config
from tests.support import build, check_labels, encoded, evaluated, module, photo, printed_calls, write_tar


@pytest.fixture
def table(tmp_path):
    """Writes a table beside the images 0.jpg to 11.jpg. `{}` in a row stands for its image."""
    (root := tmp_path / "root").mkdir()
    for number in range(12):
        photo(number).save(root / f"{number}.jpg")

    def write(*rows, head=None, name="list.csv"):
        lines = [row.replace("{}", f"{number}.jpg") for number, row in enumerate(rows)]
        (root / name).write_text("\n".join([*filter(None, [head]), *lines, ""]))
        return root / name

    return write


def write(layout):
    for name, data in build(layout).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def test_label_picks_a_column_of_a_spaced_list_by_name_or_number(table):
    path = table("{} 5 2 4", "{} 6 1 1", name="list.txt")
    for label, expected in ((2, [5, 6]), ("column 3", [2, 1]), ("4", [4, 1])):
        assert ManifestSource(path, label=label).targets.tolist() == expected
    with pytest.raises(DataError, match="column of paths"):
        ManifestSource(path, label=1)
    with pytest.raises(DataError, match="label='column 2'"):
        ManifestSource(path)
    assert ManifestSource(path, separator=" ").targets.sum(1).tolist() == [3, 2]
    named = table("{} 5 2 4", "{} 6 1 1", head="#Image KIND SPECIES BREED", name="named.txt")
    assert ManifestSource(named, label="species").targets.tolist() == [2, 1]


def test_masks_beside_a_list_are_refused_with_both_folders():
    write({"images/{i}.png": "train", "annotations/trimaps/{i}.png": "mask", "annotations/a.txt": ("train", "{i} {k}")})
    with pytest.raises(DataError, match=r"images/tr00.*trimaps/tr00") as caught:
        module(valid="annotations/a.txt").setup()
    assert "valid=ManifestSource" in str(caught.value)
    with pytest.raises(DataError) as caught:
        ManifestSource("annotations/a.txt")
    check_labels(printed_calls(caught.value)[0][0], "train")


def test_images_may_lie_in_several_folders():
    write({"a/one{h}/{i}.png": "train", "b/list.csv": ("train", "id,label", "{i},{c}")})
    check_labels(ImageDataModule(ManifestSource("b/list.csv", images=["a/one1", Path("a/one2")])), "train")


def test_a_row_that_train_lacks_is_not_taken_from_test():
    write({"train/{i}.png": "train", "test/{i}.png": "test", "train.csv": ("train test", "id,label", "{i},{c}")})
    with pytest.raises(FileNotFoundError, match="row 14 names 'te00'"):
        ManifestSource("train.csv")


def test_paths_may_start_with_a_slash():
    write({"data/{k}/{c}/{n}.png": "train", "list.txt": ("train", "/{k}/{c}/{n}.png {k}")})
    check_labels(ImageDataModule(ManifestSource("list.txt", images="data")), "train")


def test_a_list_without_labels_takes_them_from_its_folders():
    write({"images/{c}/{i}.png": "train", "train.txt": ("train", "{c}/{i}")})
    write({"new/day{h}/{i}.png": "test", "test.txt": ("test", "new/day{h}/{i}.png")})
    check_labels(ImageDataModule(train=ManifestSource("train.txt", images="images"), test="test.txt"), "train test?")
    assert ManifestSource("train.txt", label=False).targets is None


@pytest.mark.slow
def test_signs_are_yes_and_no_and_other_mixtures_need_replace(table):
    assert ManifestSource(table("{},1,-1", "{},-1,-1", head="file,a,b")).targets.tolist() == [[1, 0], [0, 0]]
    path = table("{},1.0,", "{},-1.0,0.0", head="file,a,b")
    with pytest.raises(DataError, match=r"row 3 has -1 in 'a'.*row 2 has an empty 'b'.*replace=") as caught:
        ManifestSource(path, label=["a", "b"])
    for (data, overrides), uncertain in zip(printed_calls(caught.value), (0, 1), strict=True):
        assert data.train.targets.tolist() == [[1, 0], [uncertain, 0]]
        assert instantiate(data_config(overrides), "data").train.targets.tolist() == [[1, 0], [uncertain, 0]]
    assert ManifestSource(path, replace={-1: 0.5, "": 0}).targets.tolist() == [[1, 0], [0.5, 0]]


@pytest.mark.parametrize("form", ["%d", "%.1f", "%.18e"])
def test_whole_numbers_keep_their_values_and_minus_one_is_unlabelled(form, table):
    values = [0, 1, 2, 10, 6, -1]
    source = ManifestSource(table(*("{} " + form % value for value in values), name="list.txt"))
    assert (source.targets.tolist(), source.classes) == (values, None)
    with pytest.warns(UserWarning, match="1 of the train samples .* have no label"):
        assert module(source).class_counts().sum() == 5


def test_numbers_that_are_read_as_names_say_so(table):
    assert "are read as names" in module(table("{},1", "{},-1", head="file,label")).describe()
    with pytest.warns(UserWarning, match="'-2', numbers are read as names"):
        module(table("{},-2", "{},3", "{},10", head="file,label")).setup()


def test_a_json_object_gives_its_labels_or_is_refused(table):
    path = table('{},"{""choices"": [""Cat"", ""Dog""]}"', "{},Cat", "{},Fish &amp; Chips", head="image,choice")
    source = ManifestSource(path)
    assert source.classes == ["Cat", "Dog", "Fish &amp; Chips"]
    assert source.targets.tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 1]]
    with pytest.raises(DataError, match="row 1 has the JSON object"):
        ManifestSource(table('{"file": "{}", "label": {"x": 1, "y": 2}}', name="list.jsonl"))


def test_a_fold_column_is_obeyed_also_in_a_pack(table, command):
    path = table(*(f"{{}},{n % 2},{n // 2 + 1}" for n in range(12)), head="file,label,fold")
    command("pack", path, "list.arrow", "--workers", 0)
    for data in (path, "list.arrow"):
        assert [Path(name).name for name in module(data, fold=6).sample_names("valid")] == ["10.jpg", "11.jpg"]
    with pytest.raises(DataError, match=r"fold=0 cannot be held out.*has 1, 2, 3"):
        module(path, fold=0).setup()
    with pytest.raises(ValueError, match="num_folds=5"):
        module(ManifestSource(path, fold=False), fold=6)


def test_a_run_that_ignored_the_fold_column_resumes_with_its_own_folds(table):
    path = table(*(f"{{}},{n % 2},{n // 3}" for n in range(12)), head="file,label,fold")
    earlier, now = module(ManifestSource(path, fold=False), fold=1), module(path, fold=1)
    list(earlier.train_dataloader())
    assert now.sample_names("valid") != earlier.sample_names("valid")
    now.load_state_dict(earlier.state_dict())
    assert now.sample_names("valid") == earlier.sample_names("valid")


def test_groups_may_name_a_column(table):
    path = table(*(f"{{}},{n % 2},site{n // 4}" for n in range(12)), head="file,label,Clinic ID")
    names = module(path, groups="clinic_id", valid_fraction=0.3, test=path.parent / "0.jpg").sample_names("valid")
    assert len(names) == 4
    assert len({int(Path(name).stem) // 4 for name in names}) == 1
    with pytest.raises(DataError, match="is no column"):
        module(path, groups="hospital", valid_fraction=0.3).setup()


@pytest.mark.parametrize("name", ["test.csv", "new.csv"])
def test_a_table_to_predict_needs_no_labels(name, table):
    data = module(predict=table("{},male,45", "{},,50", head="image_name,sex,age", name=name), classes=["a", "b"])
    assert next(iter(data.predict_dataloader()))[1].tolist() == [-1, -1]


def test_keys_with_dots_are_paired_in_a_shard(tmp_path):
    members = {}
    for number, key in enumerate(["x.rf.ab", "x.rf.cd", "plain", "y_jpg.rf.1"]):
        members |= {f"data/{key}.jpg": encoded(photo(number)), f"data/{key}.cls": b"%d" % number}
    assert evaluated(write_tar(tmp_path / "shard.tar", members))[1].tolist() == [0, 1, 2, 3]


def test_coco_json_gives_classes_in_the_order_of_their_ids(table):
    path = table(name="coco.json")
    document = {
        "images": [{"id": n + 5, "file_name": f"{n}.jpg"} for n in range(3)],
        "categories": [{"id": 9, "name": "ant", "order": "x"}, {"id": 4, "name": "zebra", "order": "y"}],
        "annotations": [{"image_id": 6, "category_id": 4}, {"image_id": 5, "category_id": 9}],
    }
    path.write_text(json.dumps(document))
    assert (ManifestSource(path).classes, ManifestSource(path).targets.tolist()) == (["zebra", "ant"], [1, 0, -1])
    document["annotations"] += [{"image_id": 7, "category_id": 9}]
    path.write_text(json.dumps(document))
    assert ManifestSource(path, label="order").targets.tolist() == [0, 1, 0]
    document["annotations"] += [{"image_id": 7, "category_id": 4}]
    path.write_text(json.dumps(document))
    assert ManifestSource(path).targets.tolist() == [[0, 1], [1, 0], [1, 1]]
    path.write_text(json.dumps(document | {"categories": document["categories"][:1]}))
    with pytest.raises(DataError, match=r"annotation 1 .* category_id 4"):
        ManifestSource(path)


def test_a_spreadsheet_is_read_as_its_cells_show(table):
    path, book = table(name="list.xlsx"), openpyxl.Workbook()
    (path.parent / "0012.jpg").write_bytes(encoded(photo(0)))
    book.active.append(["Read the next sheet"])
    sheet = book.create_sheet("labels")
    for row in (["My labels"], [], ["id", "label"], [3.0, 1.0], [12, 4]):
        sheet.append(row)
    sheet["A5"].number_format = "0000"
    book.save(path)
    source = ManifestSource(path)
    assert ([Path(source.name(row)).name for row in (0, 1)], source.targets.tolist()) == (["3.jpg", "0012.jpg"], [1, 4])
    book.copy_worksheet(sheet)["B4"] = "#N/A"
    book.save(path)
    with pytest.raises(DataError, match="sheet='labels'"):
        ManifestSource(path)
    with pytest.raises(DataError, match="row 4 has an empty 'label'"):
        ManifestSource(path, sheet="labels Copy")


def test_lists_that_are_joined_by_an_id_print_the_join():
    write({"images/{c}/{i}.png": "train", "images.txt": ("train", "{n} {c}/{i}.png")})
    write({"image_class_labels.txt": ("train", "{n} {k}")})
    with pytest.raises(DataError, match=r"(?i)join.*DataFrame"):
        ManifestSource("image_class_labels.txt")
    with pytest.raises(DataError, match=r"Join.*DataFrame") as caught:
        ManifestSource("images.txt")
    *steps, call = re.findall(r"^  (.*)", str(caught.value), re.MULTILINE)
    names = {"pandas": pandas, "ImageDataModule": ImageDataModule, "ManifestSource": ManifestSource}
    exec("\n".join(steps), names)
    check_labels(eval(call, names), "train")


def test_a_long_table_is_decided_by_rows_from_all_over_it(tmp_path):
    stream, count = io.StringIO(), 3000
    for number in range(count):
        folder = tmp_path / "root" / ("val" if number > 2900 else "train")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").touch()
        print(f"{number},{number % 7}", file=stream)
    (tmp_path / "root/labels.csv").write_text("id,label\n" + stream.getvalue())
    data = module(tmp_path / "root")
    assert data.class_counts("valid").tolist() == np.bincount(np.arange(2901, count) % 7).tolist()
