import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from edgebake.data.images import read_image
from edgebake.records.errors import InputError
from tests.data.files import put

COLOURS = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255, 255, 255], [255, 255, 0]]], np.uint8)
GREYS = np.array([[0, 1, 128], [200, 254, 255]], np.uint8)


@pytest.mark.parametrize(
    ("mode", "name"), [("P", "a.png"), ("P", "a.gif"), ("RGBA", "a.PNG"), ("CMYK", "a.tif"), ("RGB", "a.webp")]
)
def test_colour_modes(mode, name, tmp_path):
    Image.fromarray(COLOURS).convert(mode).save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / name), COLOURS, strict=True)
    assert (read_image(tmp_path / name, 4)[..., 3] == 255).all()


@pytest.mark.parametrize(
    ("name", "pixels"),
    [("a.png", GREYS), ("a.png", GREYS * np.uint16(257)), ("a.tif", GREYS / np.float32(255))],
    ids=["8-bit", "16-bit", "float"],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_grey_of_any_depth(name, pixels, channels, tmp_path):
    read = read_image(put(tmp_path, {name: pixels}) / name, channels)
    np.testing.assert_array_equal(read, np.dstack([GREYS] * channels), strict=True)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_exif_rotation(name, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOURS)).save(tmp_path / name, exif=exif, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / name), COLOURS)


@pytest.mark.parametrize("name", ["bad.jpg", "bad.png", "bad.webp", "bad.bmp", "bad.tif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_truncated_files_are_named(name, share, tmp_path):
    path = put(tmp_path, {name: np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)}) / name
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=name):
        read_image(path)


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_huge_images_are_refused_from_their_header(side, tmp_path):
    path = put(tmp_path, {"a.png": None}) / "a.png"
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="more than 175,000,000 pixels"):
        read_image(path)
