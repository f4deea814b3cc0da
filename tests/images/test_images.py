import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from lit_loaders import CacheOptions, DecodeOptions, SampleError
from lit_loaders.images.jpeg import ceil_div
from lit_loaders.images.lazy import Box
from lit_loaders.images.opening import open_image
from lit_loaders.images.tiles import TiledJpegImage
from lit_loaders.packs.encode import Encoding
from tests.support import encoded, error_between, evaluated, joined, module, photo, python

tiled = Encoding(CacheOptions(), DecodeOptions())


def decode(data, **options):
    return open_image(data, DecodeOptions(**options)).whole()


def by_pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def random_box(dice, height, width):
    (top, bottom), (left, right) = (sorted(dice.sample(range(side + 1), 2)) for side in (height, width))
    edges = zip((top, left, bottom, right), (0, 0, height, width), strict=True)
    return Box(*(edge if dice.random() < 0.25 else inner for inner, edge in edges))


@pytest.mark.parametrize("tile", [False, True])
@pytest.mark.parametrize("subsampling", [0, 1, 2, "grey"])
def test_a_region_equals_the_same_region_of_the_whole_decode(subsampling, tile):
    dice = random.Random(0)
    for case in range(40):
        image = photo(case, *(dice.choice([dice.randint(1, 20), dice.randint(20, 200), 96]) for _ in "hw"))
        options = {"exif": turned(dice.randint(1, 8)), "progressive": dice.random() < 0.2, "quality": 92}
        options |= {"restart_marker_blocks": 3} if dice.random() < 0.2 else {}
        data = (
            encoded(image.convert("L"), **options)
            if subsampling == "grey"
            else encoded(image, subsampling=subsampling, **options)
        )
        picture = open_image(tiled(data) if tile else data, DecodeOptions())
        assert isinstance(picture, TiledJpegImage) == tile
        assert picture.whole().shape == by_pillow(data).shape
        assert error_between(picture.whole(), by_pillow(data)) <= (0 if not tile else 1 if min(image.size) > 40 else 12)
        for shrink in (1, 2, 8):
            if shrink == 1 or (picture.can_shrink(shrink) and min(image.size) >= 64):
                height, width = ceil_div(picture.height, shrink), ceil_div(picture.width, shrink)
                whole = picture.region(Box(0, 0, height, width), shrink)
                for box in (random_box(dice, height, width) for _ in range(8)):
                    assert np.array_equal(
                        picture.region(box, shrink), whole[box.top : box.bottom, box.left : box.right]
                    )


def test_a_tiled_image_is_a_valid_jpeg():
    data = tiled(encoded(photo(0, 70, 150), subsampling=0))
    assert np.array_equal(by_pillow(data)[:, :150], decode(data))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(kind, orientation):
    data, plain = encoded(photo(0), kind, exif=turned(orientation)), encoded(photo(0), kind)
    reference = Image.open(io.BytesIO(plain)).convert("RGB")
    assert np.array_equal(decode(data, exif_orientation=False), reference)
    reference.getexif()[0x0112] = orientation
    assert np.array_equal(decode(data), ImageOps.exif_transpose(reference))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "GIF"),
        ("P", "BMP"),
        ("1", "PNG"),
        ("RGB", "PPM"),
        ("L", "PPM"),
        ("RGB", "AVIF"),
    ],
)
def test_modes_and_formats(mode, kind):
    image = photo(1).convert(mode)
    assert error_between(decode(encoded(image, kind, quality=95)), image.convert("RGB")) < 3
    assert (
        error_between(decode(encoded(image, kind, quality=95), channels=1)[:, :, 0], image.convert("RGB").convert("L"))
        < 3
    )


def test_lab_heic_and_the_first_frame():
    import pillow_heif

    grey = decode(encoded(Image.new("LAB", (4, 4), (137, 128, 128)), "TIFF"))
    assert np.abs(grey.astype(int) - 128).max() <= 2
    stream = io.BytesIO()
    pillow_heif.from_pillow(photo(2, 64, 64)).save(stream, quality=95)
    assert error_between(decode(stream.getvalue()), photo(2, 64, 64)) < 5
    for kind in ("MPO", "TIFF"):
        assert error_between(decode(encoded(photo(3), kind, save_all=True, append_images=[photo(4)])), photo(3)) < 8


def test_alpha_in_any_form_is_composited_on_white():
    assert decode(encoded(Image.new("RGBA", (2, 2), (0, 0, 100, 51)), "PNG"))[0, 0].tolist() == [204, 204, 224]
    assert decode(encoded(Image.new("LA", (2, 2), (0, 0)), "PNG")).min() == 255
    for mode, key in (("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0)):
        assert decode(encoded(Image.new(mode, (2, 2)), "PNG", transparency=key)).min() == 255


def test_deep_images_are_scaled_and_doubts_name_the_file_and_the_option(tmp_path):
    ramp = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert all(decode(encoded(ramp, kind))[0, :, 0].tolist() == [0, 100, 255] for kind in ("PNG", "TIFF", "PPM"))
    for name, values in (
        ("xray.png", np.full((8, 8), 4095, np.uint16)),
        ("float.tif", np.full((8, 8), 4095, np.float32)),
    ):
        Image.fromarray(values).save(tmp_path / name)
        with pytest.warns(UserWarning, match=f"{name}.*value_range"):
            evaluated([(tmp_path / name, 0)], num_workers=1)
        assert evaluated([(tmp_path / name, 0)], decode={"value_range": (0, 4095)})[0].min() == 255


@pytest.mark.parametrize("kind", ["JPEG", "tiled", "PNG", "GIF", "BMP", "WEBP", "PPM"])
def test_a_cut_file_is_an_error_even_outside_the_crop(kind):
    data = tiled(encoded(photo(0))) if kind == "tiled" else encoded(photo(0), kind)
    for length in [0, 1, 2, 3, 30, *range(100, len(data) - 8, 97), len(data) - 8]:
        with pytest.raises(SampleError):
            open_image(data[:length], DecodeOptions()).region(Box(0, 0, 4, 4))


def test_a_thumbnails_end_marker_does_not_hide_a_cut_nor_does_a_patched_end():
    data = encoded(photo(0), comment=encoded(photo(1, 8, 8)))
    for cut in (data[:-300], data[:-300] + b"\xff\xd9", data[:20] + b"junk" + data[20:-300] + b"\xff\xd9"):
        with pytest.raises(SampleError):
            decode(cut)


def test_harmless_jpeg_flaws_are_decoded():
    data = encoded(photo(0))
    odd_version = data[:11] + b"\x07" + data[12:]
    for flawed in (
        data + b"trailer",
        data[:20] + b"junk" + data[20:],
        data[:-2] + b"junk" * 5 + data[-2:],
        odd_version,
    ):
        assert np.array_equal(decode(flawed), decode(data))
        assert np.array_equal(open_image(flawed, DecodeOptions()).region(Box(0, 0, 9, 9)), decode(data)[:9, :9])


@pytest.mark.parametrize("tile", [False, True])
def test_a_damaged_header_gives_pillows_picture_or_a_clear_error_and_never_stale_pixels(tile, monkeypatch):
    original, dice, empty = encoded(photo(5), exif=turned(1)), random.Random(1), np.empty
    original = tiled(original) if tile else original
    decoded = 0
    for _ in range(1200):
        data = bytearray(original)
        at = dice.randrange(2, original.index(b"\xff\xda") + 14)
        data[at : at + dice.choice([0, 1, 1, 1, 3])] = dice.randbytes(dice.choice([0, 1, 1, 1, 2]))
        results = []
        for filler in (0, 255):
            with monkeypatch.context() as patch:
                patch.setattr(np, "empty", lambda *shape, filler=filler: _filled(empty(*shape), filler))
                try:
                    results.append(decode(bytes(data), max_pixels=10**6))
                except SampleError:
                    break
        if results:
            decoded += 1
            assert np.array_equal(*results)
            try:
                reference = by_pillow(bytes(data))
            except Exception:
                continue
            assert tile or error_between(results[0], reference) < 1
    assert decoded > 100


def _filled(array, value):
    array.fill(value)
    return array


@pytest.mark.parametrize("size", [(1, 1), (20, 10_000), (10_000, 20), (1, 60_000), (6000, 8400)])
def test_extreme_sizes(tmp_path, size):
    Image.new("RGB", size[::-1], (200, 100, 50)).save(tmp_path / "a.jpg")
    data = module(train=[(tmp_path / "a.jpg", 0)], valid=[(tmp_path / "a.jpg", 0)], image_size=224)
    for loader in (data.train_dataloader(), data.val_dataloader()):
        assert error_between(joined(loader)[0][0].permute(1, 2, 0), [200, 100, 50]) < 2


@pytest.mark.slow
def test_a_huge_header_is_refused_under_a_memory_cap(tmp_path):
    jpeg = bytearray(encoded(photo(0)))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    bitmap = bytearray(encoded(photo(0), "BMP"))
    struct.pack_into("<ii", bitmap, 18, 14_000, 14_000)
    for number, data in enumerate(
        [jpeg, bitmap, b"P6\n90000 90000\n255\n", encoded(Image.new("1", (20_000, 20_000)), "PNG")]
    ):
        (tmp_path / f"{number}.bomb").write_bytes(data)
    script = f"""
import pathlib, resource, psutil
from lit_loaders import DecodeOptions, SampleError
from lit_loaders.images.opening import open_image
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (150 << 20),) * 2)
for path in pathlib.Path({str(tmp_path)!r}).glob("*.bomb"):
    try:
        open_image(path.read_bytes(), DecodeOptions())
    except SampleError as error:
        print(error)
"""
    assert python("-c", script).stdout.count("max_pixels") == 4


def real(real_data, name):
    return decode((real_data / "image-formats" / name).read_bytes())


@pytest.mark.slow
def test_real_files_of_every_format(real_data):
    paths = [path for path in (real_data / "image-formats").glob("*/*") if path.name != "LICENSE"]
    with pytest.warns(UserWarning, match="value_range"):
        assert len(evaluated(str(real_data / "image-formats"))[1]) == len(paths) == 73
    hopper = real(real_data, "pillow/hopper.png")
    for path in paths:
        pixels = decode(path.read_bytes())
        assert error_between(decode(tiled(path.read_bytes())), pixels) < 1, path
        if path.name.startswith(("hopper", "png_named")):
            grey = (pixels[:, :, 0] == pixels[:, :, 2]).all()
            assert error_between(pixels.mean(2) if grey else pixels, hopper.mean(2) if grey else hopper) < (
                75 if "g4" in path.name else 12
            ), path
        if path.name.startswith("Portrait"):
            assert error_between(pixels, real(real_data, "exif-orientation-examples/Portrait_1.jpg")) < 3, path
    for first, second in [
        ("g4_orientation_1.tif", "g4_orientation_6.tif"),
        ("16bit.cropped.tif", "16bit.MM.cropped.tif"),
    ]:
        assert error_between(real(real_data, f"pillow/{first}"), real(real_data, f"pillow/{second}")) < 10
    for name in ("tbbn3p08.png", "tbrn2c08.png", "tbwn0g16.png", "basn6a16.png", "basn4a16.png"):
        assert real(real_data, f"pngsuite/{name}")[0, 0].tolist() == [255] * 3
    for name in ("basn2c16.png", "basn4a16.png", "basn6a16.png"):
        image = Image.open(real_data / "image-formats/pngsuite" / name).convert("RGBA")
        expected = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
        assert error_between(real(real_data, f"pngsuite/{name}"), expected) < 1


def test_a_patched_cut_is_refused_where_pillow_has_to_decode():
    plain = encoded(photo(0))
    for data in (plain[:11] + b"\x02" + plain[12:], encoded(photo(0).convert("CMYK"))):
        for action in (decode, tiled):
            with pytest.raises(SampleError, match="damaged"):
                action(data[:-400] + b"\xff\xd9")


def test_pure_noise_at_the_top_quality_is_tiled_and_deep_colour_obeys_the_range():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8))
    data = encoded(noise, quality=100, subsampling=0)
    assert error_between(decode(tiled(data)), decode(data)) < 1
    assert decode(b"P6\n1 1\n65535\n" + struct.pack(">3H", *[4000] * 3), value_range=(0, 4095)).min() > 235


@pytest.mark.parametrize(
    ("colour_type", "pixel", "expected"), [(2, (10, 20, 30), [10, 20, 30]), (4, (40, 65535), [40] * 3)]
)
def test_a_16_bit_colour_png_keeps_its_low_bytes(colour_type, pixel, expected):
    def chunk(chunk_type, body):
        return struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", zlib.crc32(chunk_type + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, colour_type, 0, 0, 0))
    row = chunk(b"IDAT", zlib.compress(b"\0" + np.array(pixel, ">u2").tobytes()))
    large_text = chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(3 << 20)))
    for metadata in (b"", large_text):
        data = b"\x89PNG\r\n\x1a\n" + header + metadata + row + chunk(b"IEND", b"")
        assert decode(data, value_range=(0, 255))[0, 0].tolist() == expected
