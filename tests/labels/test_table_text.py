"""Text and numbers in a table are read rightly, or a message quotes the cell or names the encoding."""

import pytest

from lit_loaders import DataError, LoaderWarning, ManifestSource
from tests.support import make_folder, module

pytestmark = pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")


@pytest.fixture
def table(pets):
    def write(*rows, header="path;label", encoding="utf-8"):
        lines = [f"ant/{number:02}.jpg;{row}" for number, row in enumerate(rows)]
        (pets / "labels.csv").write_bytes("\n".join([header, *lines]).encode(encoding))
        return pets / "labels.csv"

    return write


@pytest.mark.parametrize(
    ("cells", "quoted"),
    [
        (["1,234", "987.5"], "1,234"),
        (["1,234", "987"], "1,234"),
        (["1,234", "5,678"], "1,234"),
        (["1.234", "987,5"], "1.234"),
    ],
)
def test_a_mark_that_may_follow_the_thousands_is_refused(table, cells, quoted):
    with pytest.raises(DataError, match=f"row 2 has '{quoted}' in 'a'"):
        ManifestSource(table(*(f"{cell};0" for cell in cells), header="path;a;b"), label=["a", "b"])


@pytest.mark.parametrize(("cells", "values"), [(["1,125", "0,5"], [1.125, 0.5]), (["1.125", "987.5"], [1.125, 987.5])])
def test_a_mark_that_other_cells_explain_is_read(table, cells, values):
    source = ManifestSource(table(*(f"{cell};0" for cell in cells), header="path;a;b"), label=["a", "b"])
    assert source.targets[:, 0].tolist() == values


@pytest.mark.parametrize("odd", ["1,234.5", "1.234,5", "12%", "\u22121.5", "n.d.", "1'234"])
@pytest.mark.parametrize("label", ["a", ["a", "b"]])
def test_a_cell_that_turns_numbers_into_names_is_quoted(table, odd, label):
    path = table(f"{odd};0", "987.5;1", "0.25;0", "3.5;1", header="path;a;b")
    with pytest.warns(LoaderWarning, match="numbers are read as names") as caught:
        module(train=ManifestSource(path, label=label)).setup()
    assert repr(odd) in str(caught[0].message)


@pytest.mark.parametrize(
    "cells", [("1.234,5", "987,25", "-3,5"), ("1 234,5", "2 000"), ("12.5%", "7.25%"), ("$1,234.50", "$9.99")]
)
def test_a_whole_column_of_formatted_numbers_is_quoted(table, cells):
    with pytest.warns(LoaderWarning, match="numbers are read as names") as caught:
        module(train=ManifestSource(table(*cells * 2), separator=False)).setup()
    assert repr(min(cells)) in str(caught[0].message)


@pytest.mark.parametrize(
    "odd",
    [
        "cat.",
        "\uff43\uff41\uff54",
        "'cat'",
        "c\u200dat",
        "c\xe1t",
        "hot_dog",
        "hot-dog",
        "hot  dog",
        "Cat!",
        "#N/A",
        "nan",
        "NA",
        "?",
        "\u0441at",
    ],
)
def test_a_slip_among_the_names_is_quoted(table, odd):
    with pytest.warns(LoaderWarning, match="spelling alone|missing label") as caught:
        module(table("cat", "hot dog", "cat", "hot dog", odd)).setup()
    assert repr(odd) in str(caught[0].message)


def test_names_that_differ_in_a_sign_or_a_digit_are_classes(table):
    names = ["A", "A+", "A-", "C#", "C++", "e", "\xe9", "v1.5", "v15", ".", "?", "None"]
    assert len(module(table(*names[:6], *names[:6])).classes) == 6
    assert len(module(table(*names[6:], *names[6:])).classes) == 6


def test_a_name_that_ends_in_a_number_is_one_class_in_a_list_without_a_header(pets):
    names = ["Airbus 320", "Boeing 737", "Boeing 747", "Cessna 747"]
    (pets / "list.txt").write_text("".join(f"ant/{row:02}.jpg {name}\n" for row, name in enumerate(names * 3)))
    assert ManifestSource(pets / "list.txt").classes == names


def test_class_folders_with_a_slip_are_quoted(tmp_path):
    with pytest.warns(LoaderWarning, match="'hot dog', 'hot_dog'"):
        module(make_folder(tmp_path / "food", ["hot dog", "hot_dog"])).setup()


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("gbk", ["狗", "猫"]),
        ("shift_jis", ["いぬ", "ねこ"]),
        ("cp1252", ["café", "thé"]),
    ],
)
def test_text_that_is_not_utf_is_reported_and_can_be_named(table, encoding, names):
    path = table(*names, *names, encoding=encoding)
    with pytest.raises((LoaderWarning, DataError), match="encoding="):
        module(path).setup()
    assert module(ManifestSource(path, encoding=encoding)).classes == names


def test_a_wrong_encoding_and_a_file_that_it_hides_are_named(table, pets):
    for encoding in ("utf-8", "klingon"):
        with pytest.raises(DataError, match=f"encoding='{encoding}'"):
            ManifestSource(table("кошка", encoding="cp1251"), encoding=encoding)
    folder = (pets / "ant").rename(pets / "муравей").name
    (pets / "labels.csv").write_bytes(f"path,label\n{folder}/00.jpg,0\n".encode("cp1251"))
    with pytest.raises(DataError, match=r"is not in .*encoding="):
        ManifestSource(pets / "labels.csv")
