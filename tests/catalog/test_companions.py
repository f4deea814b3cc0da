"""Masks and thumbnails among the images are named, and images that only have related names are not."""

import pytest
from PIL import Image, ImageDraw, ImageOps

from lit_loaders import LoaderWarning
from tests.support import encoded, module, photo, write_zip


def mask(seed):
    image = Image.new("L", (64, 48))
    ImageDraw.Draw(image).ellipse((seed % 9, 8, 40, 40), 255)
    return image


def thumbnail(seed):
    return photo(seed).resize((32, 24))


def squashed(seed):
    return photo(seed).resize((32, 32))


def square(seed):
    return ImageOps.fit(photo(seed), (32, 32))


def depth(seed):
    return photo(seed + 99).convert("L")


def other_photo(seed):
    return photo(seed + 99)


def download(first, second, make_second):
    files = {}
    for seed in range(20):
        fields = {"c": ("dog", "hot_dog")[seed % 2], "n": seed // 2 + 1, "w": "abcdefghijklmnopqrst"[seed] * 4}
        for pattern, image in ((first, photo(seed)), (second, make_second(seed))):
            files[pattern.format(**fields)] = encoded(image, "PNG" if pattern.endswith("png") else "JPEG")
    return files


def unpacked(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


@pytest.mark.parametrize(
    ("image", "companion", "make"),
    [
        ("{c}/{n}.jpg", "{c}/{n}.png", mask),
        ("{c}/{w}.jpg", "{c}/{w}.png", other_photo),
        ("{c}/benign ({n}).png", "{c}/benign ({n})_mask_1.png", mask),
        ("{c}/IMG_{n}.jpg", "{c}/tn_IMG_{n}.jpg", thumbnail),
        ("{c}/{w}.jpg", "{c}/{w}-150x150.jpg", thumbnail),
        ("{c}/{n}.jpg", "{c}/{n}.jpg.small.jpg", thumbnail),
        ("{c}/{n}.jpg", "{c}/{n}m.png", mask),
        ("{c}/bild_{n}.png", "{c}/maske_{n}.png", mask),
        ("{c}/{w}_sat.jpg", "{c}/{w}_z.png", depth),
        ("{c}/{n}.jpg", "{c}/klein/{n}.jpg", thumbnail),
        ("{c}/a/{n}.jpg", "{c}/b/{n}.png", mask),
        ("{c}/{n}.jpg", "{c}_outlines/{n}.png", mask),
        ("{c}/img_{n}.jpg", "{c}/thumb_{n}.jpg", squashed),
        ("{c}/{n}.jpg", "{c}/thumbs/{n}.jpg", square),
        ("{c}/img_{n}.jpg", "{c}/seg{n}.png", lambda seed: mask(seed).resize((32, 32), Image.Resampling.NEAREST)),
        ("{c}/photo{n}.jpg", "{c}/photo{n}_128.jpg", thumbnail),
        ("{c}/photo{n}_large.jpg", "{c}/photo{n}_32px.jpg", thumbnail),
        ("{c}/{w}_image.jpg", "{c}/{w}_mask.png", mask),
        ("{c}/{w}.jpg", "{c}/{w}Mask.png", mask),
    ],
)
@pytest.mark.parametrize("publish", [unpacked, write_zip])
def test_companions_are_named(image, companion, make, publish, tmp_path):
    root = publish(tmp_path / ("data.zip" if publish is write_zip else "data"), download(image, companion, make))
    with pytest.warns(LoaderWarning, match="seem to belong to one image"):
        module(root).setup()


@pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("{c}/{n}.jpg", "{c}/{n}0.png"),
        ("{c}/{n}.jpg", "{c}/{n}_2.jpg"),
        ("{c}/{n}_left.jpg", "{c}/{n}_right.jpg"),
        ("{c}/flickr_{n}.jpg", "{c}/google_{n}.png"),
        ("{c}/{n}.jpg", "{c}/more/{n}.jpg"),
        ("{c}/{w}.jpg", "{c}/{w}x.jpg"),
        ("{c}/{n}.jpg", "{c}/{n}_back.jpg"),
    ],
)
def test_photos_with_related_names_are_no_companions(first, second, tmp_path):
    files = download(first, second, other_photo)
    files.pop("dog/10.png", None)  # one name by chance is no pattern, but two are
    assert len(module(unpacked(tmp_path / "data", files)).sample_names("train")) == len(files)


@pytest.mark.filterwarnings("error::lit_loaders.LoaderWarning")
@pytest.mark.parametrize(("second", "make"), [("{c}/{n}.png", other_photo), ("{c}/night_{n}.jpg", depth)])
def test_other_photos_of_another_size_are_no_companions(second, make, tmp_path):
    files = download("{c}/{n}.jpg", second, lambda seed: make(seed).resize((50, 70)))
    assert len(module(unpacked(tmp_path / "data", files)).sample_names("train")) == len(files)
