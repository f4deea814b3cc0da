"""A TIFF gives the values that were written, or is refused with its cause."""

import io
import random
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from lit_loaders import DecodeOptions, LoaderWarning, SampleError
from lit_loaders._base.errors import SetupError
from lit_loaders.images.opening import open_image
from lit_loaders.packs import cache
from tests.support import SOAK, dicom, encoded, evaluated, photo, tiffs
from tests.support.tiffs import Form

# Deep colours that Pillow reads lose their low byte, and alpha is rounded before it is applied.
TOLERANCE = 2.6
MISREAD_BY_PILLOW = [
    Form("u2", "<", True, None, "rgb", (), False),
    Form("f4", ">", False, "zlib", "minisblack", (), False),
    Form("i2", ">", False, "zlib", "minisblack", (), False),
    Form("i1", "<", False, None, "minisblack", (), False),
    Form("u2", ">", False, None, "miniswhite", (), False),
    Form("u2", "<", False, None, "minisblack", ("assocalpha",), False),
    Form("u2", "<", True, None, "minisblack", (), False),
    Form("u1", "<", True, "lzw", "minisblack", ("unassalpha",), False),
]


def pixels(data, **options):
    return open_image(data, DecodeOptions(**options)).whole()


def written(array, **options):
    tifffile.imwrite(stream := io.BytesIO(), array, **options)
    return stream.getvalue()


def swept(forms, count):
    chosen = forms if SOAK else random.Random(0).sample(forms, count)
    return [(form, file) for form in chosen if (file := tiffs.write(form))]


def is_unclear(form, channels):
    """Whether the form is refused: it has more bands than can be left out, or white is zero in several."""
    if channels != 3:
        return form.photometric == "miniswhite"
    return len(form.extras) > 1 and (form.photometric, form.bands) != ("minisblack", 3)


@pytest.mark.soak
@pytest.mark.parametrize("keeps_bands", [False, True])
def test_every_form_gives_its_values(keeps_bands):
    forms = [form for form in tiffs.FORMS if not keeps_bands or form.bands not in (1, 3)]
    for form, file in swept(forms, 700):
        channels = form.bands if keeps_bands else 3
        if is_unclear(form, channels):
            with pytest.raises(SampleError, match=r"'channels': \d|white is zero"):
                pixels(file.data, channels=channels)
            continue
        for value_range in (None, file.value_range):
            found = pixels(file.data, channels=channels, value_range=value_range)
            assert np.abs(found - (file.bands if keeps_bands else file.rgb)).max() < TOLERANCE, form


@pytest.mark.soak
def test_without_tifffile_a_form_is_right_or_names_what_to_install(monkeypatch):
    files = swept([form for form in tiffs.FORMS if len(form.extras) < 2], 900)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    refusals = []
    for form, file in files:
        try:
            assert np.abs(pixels(file.data) - file.rgb).max() < TOLERANCE, form
        except SampleError as error:
            refusals.append((form, str(error)))
    assert all("pip install tifffile imagecodecs" in message for _, message in refusals)
    usual = {("u1", "rgb"), ("u1", "minisblack"), ("u2", "minisblack"), ("u2", "rgb"), ("u1", "palette")}
    for form, _ in refusals:
        is_plain = not form.is_planar and not form.extras and form.compression not in ("zstd", "lzma")
        assert not is_plain or (form.sample_type, form.photometric) not in usual


def test_a_compression_that_this_pillow_lacks_goes_to_tifffile(monkeypatch):
    def fail(_):
        raise OSError("decoder error -2")

    monkeypatch.setattr("PIL.TiffImagePlugin.TiffImageFile._load_libtiff", fail)
    values = np.asarray(photo(0))
    assert np.array_equal(pixels(written(values, compression="zstd")), values)


@pytest.mark.parametrize("form", MISREAD_BY_PILLOW, ids=str)
def test_a_form_that_pillow_misreads_is_right_or_refused(form, monkeypatch):
    file = tiffs.write(form)
    assert np.abs(pixels(file.data) - file.rgb).max() < 1.5
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(SampleError, match="pip install tifffile"):
        pixels(file.data)
    with pytest.raises(SetupError, match="pip install tifffile"):
        pixels(file.data, channels=6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tifffile_turns_an_image_upright_as_pillow_does(orientation):
    stored = np.asarray(photo(0))
    tags = [(274, "H", 1, orientation, True)]
    deep = written(stored.transpose(2, 0, 1).astype(np.uint16) * 257, photometric="rgb", extratags=tags)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(written(stored, extratags=tags))))
    assert np.array_equal(pixels(deep), upright)
    assert np.array_equal(pixels(deep, exif_orientation=False), stored)


@pytest.mark.parametrize("options", [{"compression": "jpeg"}, {"compression": "jpeg2000"}, {"compression": "webp"}])
def test_lossy_codecs_give_the_picture(options):
    image = np.asarray(photo(0).resize((64, 48), box=(0, 0, 8, 6)))
    assert np.abs(pixels(written(image, photometric="rgb", **options)) - image.astype(int)).mean() < 4


def test_a_palette_of_8_bit_colours_is_not_black_and_unknown_meanings_are_refused():
    indices = np.arange(16, dtype=np.uint8).reshape(4, 4)
    palette = np.tile(np.arange(256, dtype=np.uint16), (3, 1))
    assert np.array_equal(pixels(written(indices, colormap=palette))[:, :, 0], indices)
    with pytest.raises(SampleError, match=r"photometric interpretation 32803.*reader"):
        pixels(written(indices, photometric="cfa"))
    with pytest.raises(SampleError, match="complex64"):
        pixels(written(indices.astype(np.complex64)))


def test_further_pages_are_left_out_with_a_warning_in_any_form():
    pages = np.arange(5 * 8 * 8).reshape(5, 8, 8) / 320
    for dtype in ("<f4", "<f8"):
        image = open_image(written(pages.astype(dtype)), DecodeOptions(value_range=(0, 1)))
        assert np.array_equal(image.whole()[:, :, 0], np.rint(pages[0] * 255))
        assert [notice.code for notice in image.notices] == ["tiff-bands-unread"]


def test_a_dicom_file_that_starts_like_a_tiff_needs_a_reader():
    with pytest.raises(SampleError, match=r"DICOM.*reader"):
        pixels(dicom(np.zeros((8, 8), np.uint16), preamble=b"II*\0\x54\x18\x08\0"))


@pytest.mark.parametrize("kind", ["files", "cached files", "array"])
def test_a_value_range_that_8_bit_images_do_not_obey_is_named(pets, kind):
    data = (np.zeros((4, 16, 16, 3), np.uint8), [0, 1, 0, 1]) if kind == "array" else pets
    settings = {"cache": "raw"} if kind == "cached files" else {"eval_transform": False} if kind == "array" else {}
    with pytest.warns(LoaderWarning, match=r"value_range=\(0, 100\) is not applied to 8-bit"):
        evaluated(data, decode={"value_range": (0, 100)}, **settings)


@pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")
def test_a_cache_of_deep_tiffs_does_not_warn_and_is_not_that_of_an_earlier_release(tmp_path, monkeypatch):
    for name in ("a/1.TIF", "b/2.tiff"):
        (tmp_path / "root" / name).parent.mkdir(parents=True)
        (tmp_path / "root" / name).write_bytes(encoded(Image.fromarray(np.full((8, 8), 500, np.uint16)), "TIFF"))

    def packs_after_loading():
        assert evaluated(tmp_path / "root", decode={"value_range": (0, 500)}, cache="raw")[0].min() == 255
        return list((tmp_path / "cache").rglob("*.arrow"))

    with monkeypatch.context() as patch:
        patch.setattr(cache, "_has_tiffs", lambda _: False)
        earlier = packs_after_loading()
    assert packs_after_loading() != earlier
