"""Scientific images: arrays, TIFFs with many bands, and the user's reader."""

import io
import json
import os
import pickle

import numpy as np
import pytest
import tifffile
import torch
from PIL import PngImagePlugin

from lit_loaders import DecodeOptions, EvalCrop, FolderSource, PadCrop, SampleError, TrainCrop, Views, WholeImage
from lit_loaders.images.opening import open_image
from tests.support import Items, dicom, encoded, evaluated, joined, module, photo, same, write_zip


def bands(seed, count, side=16):
    return np.random.default_rng(seed).integers(0, 256, (side, side + 4, count), np.uint8)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def tiff(array, **options):
    tifffile.imwrite(stream := io.BytesIO(), array, **options)
    return stream.getvalue()


FORMATS = {
    "npy": (".npy", npy),
    "planar npy": (".npy", lambda array: npy(array.transpose(2, 0, 1))),
    "16-bit npy": (".npy", lambda array: npy((array.astype(np.uint16) * 257).astype(">u2"))),
    "tiff": (".tif", lambda array: tiff(array, photometric="minisblack", planarconfig="contig")),
    "default tiff": (".tif", tiff),
    "planar tiff": (".tif", lambda a: tiff(a.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate")),
    "paged tiff": (".tif", lambda array: tiff(array.transpose(2, 0, 1), photometric="minisblack", metadata=None)),
    "16-bit tiff": (".tif", lambda a: tiff(a.astype(np.uint16) * 257, photometric="minisblack", planarconfig="contig")),
}


def write(root, suffix, encode, count=6):
    for number in range(8):
        (root / "ab"[number // 4]).mkdir(parents=True, exist_ok=True)
        (root / "ab"[number // 4] / f"{number}{suffix}").write_bytes(encode(bands(number, count)))
    return torch.from_numpy(np.stack([bands(number, count) for number in range(8)])).permute(0, 3, 1, 2)


@pytest.mark.parametrize("count", [2, 4, 6, 13])
@pytest.mark.parametrize("kind", FORMATS)
def test_every_band_arrives_as_it_is(kind, count, tmp_path):
    expected = write(tmp_path / "root", *FORMATS[kind], count)
    images, labels = evaluated(tmp_path / "root", decode={"channels": count}, eval_transform=False)
    assert torch.equal(images, expected)
    assert labels.tolist() == [0] * 4 + [1] * 4


@pytest.mark.parametrize("cache", [None, "disk", "raw"])
@pytest.mark.parametrize("crop", [TrainCrop(), EvalCrop(), PadCrop(), WholeImage(), [TrainCrop(), lambda x: x.flip(2)]])
def test_crops_caches_and_normalisation_treat_each_band_as_a_grey_image(crop, cache, tmp_path, with_and_without_kernel):
    write(tmp_path / "six", ".npy", npy)
    write(tmp_path / "one", ".npy", lambda array: npy(array[:, :, 4]))
    settings = {"image_size": (16, 20) if isinstance(crop, PadCrop) else 10, "normalize": True, "std": 0.5}
    six = module(
        tmp_path / "six", decode={"channels": 6}, mean=np.arange(6) / 10, cache=cache, train_transform=crop, **settings
    )
    one = module(
        tmp_path / "one",
        decode={"channels": 1},
        mean=0.4,
        train_transform=crop[0] if isinstance(crop, list) else crop,
        **settings,
    )
    found = joined(six.train_dataloader())[0][:, 4:5]
    assert torch.allclose(
        found.flip(3) if isinstance(crop, list) else found, joined(one.train_dataloader())[0], atol=0.01
    )
    assert six.preview(count=2).width > 0


def test_arrays_datasets_and_views_take_any_number_of_channels(tmp_path):
    expected, settings = write(tmp_path / "root", ".npy", npy), {"decode": {"channels": 6}, "image_size": 8}
    cropped, labels = evaluated(tmp_path / "root", **settings)
    for data in ((expected.numpy(), labels), (expected.permute(0, 2, 3, 1), labels), Items(lambda n: (expected[n], 0))):
        assert torch.equal(evaluated(data, **settings)[0], cropped)
    views = module(valid=tmp_path / "root", eval_transform=Views(EvalCrop(), EvalCrop()), **settings)
    assert torch.equal(next(iter(views.val_dataloader()))[0][1], cropped[:4])


@pytest.mark.parametrize("kind", ["npy", "tiff", "default tiff"])
def test_bands_that_were_not_asked_for_name_the_option(kind, tmp_path):
    write(tmp_path / "root", *FORMATS[kind])
    with pytest.raises(SampleError, match=r"0\.(npy|tif).*'channels': 6"):
        evaluated(tmp_path / "root")


@pytest.mark.parametrize("kind", ["npy", "tiff"])
def test_a_file_that_is_cut_off_is_an_error(kind):
    with pytest.raises(SampleError, match=r"cut off|damaged"):
        open_image(FORMATS[kind][1](bands(0, 6))[:-200], DecodeOptions(6))


def test_a_npy_file_is_never_unpickled():
    with pytest.raises(SampleError, match="holds object"):
        open_image(npy(np.array([[{}]])), DecodeOptions())


def test_floats_are_scaled_by_value_range_or_with_a_warning():
    data = npy(bands(0, 6) / 255 * 3 - 1)
    assert np.array_equal(open_image(data, DecodeOptions(6, value_range=(-1, 2))).whole(), bands(0, 6))
    assert "value_range" in open_image(data, DecodeOptions(6)).notices[0].text


def test_arrays_beside_photos_are_not_samples(pets):
    for path in list(pets.rglob("*.jpg")):
        for suffix in (".npy", ".2.npy"):
            path.with_suffix(suffix).write_bytes(npy(np.zeros(4)))
    assert len(module(pets).sample_names("train")) == len(FolderSource(pets)) == 36


def test_check_pack_and_manifests_take_many_bands(tmp_path, command):
    expected = write(tmp_path / "root", ".npy", npy)
    findings = json.loads(command("check", tmp_path / "root", "--channels", 6, "--json", "--workers", 0))
    assert findings["mean"] == pytest.approx((expected / 255).mean((0, 2, 3)).tolist(), abs=1e-4)
    command("pack", tmp_path / "root", "six.arrow", "--workers", 0, "data.decode.channels=6")
    (tmp_path / "root/list.csv").write_text("id,label\n" + "".join(f"{n},{n // 4}\n" for n in range(8)))
    archive = write_zip(tmp_path / "a.zip", {f"{n // 4}/{n}.npy": npy(bands(n, 6)) for n in range(8)})
    for data in ("six.arrow", tmp_path / "root/list.csv", archive):
        assert torch.equal(evaluated(data, decode={"channels": 6}, eval_transform=False)[0], expected)


@pytest.mark.parametrize("suffix", [".xyz", "", ".1.840", ".png"])
@pytest.mark.parametrize("cache", [None, "disk"])
def test_a_reader_decodes_files_of_any_name(suffix, cache, tmp_path):
    expected = write(tmp_path / "root", suffix, lambda array: array.tobytes(), 3)
    (tmp_path / "root/a/notes.txt").write_text("x")
    for shift in (0, 1):  # the cache notices another reader, though its code is the same

        def reader(data, shift=shift):
            return np.frombuffer(data, np.uint8).reshape(16, 20, 3) >> shift

        data = module(valid=tmp_path / "root", decode={"reader": reader}, eval_transform=False, cache=cache)
        assert torch.equal(joined(pickle.loads(pickle.dumps(data)).val_dataloader())[0], expected >> shift)


def test_dicom_needs_a_reader_whose_errors_name_the_file(tmp_path):
    import pydicom

    expected = write(tmp_path / "root", ".dcm", lambda array: dicom(array[:, :, 0].astype(np.uint16) * 16), 1)
    with pytest.raises(SampleError, match=r"0\.dcm.*DICOM.*reader"):
        evaluated(tmp_path / "root")
    decode = {
        "reader": lambda data: pydicom.dcmread(io.BytesIO(data)).pixel_array,
        "value_range": (0, 4080),
        "channels": 1,
    }
    assert same(evaluated(tmp_path / "root", decode=decode, eval_transform=False, num_workers=1)[0], expected)
    (tmp_path / "root/b/7.dcm").write_bytes(b"not a scan")
    with pytest.raises(SampleError, match=r"7\.dcm.*reader raised"):
        evaluated(tmp_path / "root", decode=decode)


@pytest.mark.parametrize("kind", ["profile", "noisy profile", "text", "international text"])
def test_large_metadata_is_no_damage(kind, pets):
    info = PngImagePlugin.PngInfo()
    info.add_text("a", "x" * 3_000_000, zip=True) if kind == "text" else info.add_itxt("a", "x" * 3_000_000, zip=True)
    profile = os.urandom(2_400_000) if kind == "noisy profile" else bytes(2_400_000)
    data = encoded(photo(0), "PNG", **{"icc_profile": profile} if "profile" in kind else {"pnginfo": info})
    assert np.array_equal(open_image(data, DecodeOptions()).whole(), photo(0))
    (pets / "ant/00.jpg").write_bytes(data)
    assert len(joined(module(pets, cache="disk").train_dataloader())[1]) == 36


def test_a_12_bit_jpeg_is_named_as_such():
    data = bytearray(encoded(photo(0)))
    start = data.index(b"\xff\xc0")
    data[start + 1], data[start + 4] = 0xC1, 12
    with pytest.raises(SampleError, match="12-bit JPEG"):
        open_image(bytes(data), DecodeOptions())


def test_pages_that_are_the_bands_and_16_bit_colours_are_read_whole(tmp_path, caplog):
    for band in (six := bands(0, 6)).transpose(2, 0, 1):
        tifffile.imwrite(tmp_path / "appended.tif", band, append=True)
    three, many = bands(1, 3), bands(2, 13)
    for data, options, expected in [
        ((tmp_path / "appended.tif").read_bytes(), {"channels": 6}, six),
        (tiff(three.transpose(2, 0, 1), photometric="minisblack"), {}, three),
        (tiff(three.astype(np.uint16) * 10, photometric="rgb"), {"value_range": (0, 2550)}, three),
        (tiff(many, photometric="minisblack", planarconfig="contig"), {"channels": 13}, many),
    ]:
        assert np.array_equal(open_image(data, DecodeOptions(**options)).whole(), expected)
    assert not caplog.records
