import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from edgebake.data.images import read_image
from edgebake.records.errors import InputError
from tests.data.files import put

COLOURS = np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255, 255, 255], [255, 255, 0]]], np.uint8)
GREYS = np.array([[0, 1, 128], [200, 254, 255]], np.uint8)
DEEP = np.random.default_rng(0).integers(0, 65536, (20, 24, 6), np.uint16)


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
    np.testing.assert_array_equal(read, np.dstack([pixels] * channels), strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_in_every_reader(orientation, tmp_path):
    (exif := Image.Exif())[0x0112] = orientation
    for name in ("a.png", "a.tif", "a.webp"):
        Image.fromarray(COLOURS).save(tmp_path / name, exif=exif, lossless=True)
    tifffile.imwrite(tmp_path / "deep.tif", COLOURS.astype(np.uint16), extratags=[(0x0112, "H", 1, orientation)])
    with Image.open(tmp_path / "a.png") as image:
        wanted = np.asarray(ImageOps.exif_transpose(image))
    for file in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(file), wanted, err_msg=file.name)


@pytest.mark.parametrize("stored", [2, 3, 4])
def test_colour_png_keeps_its_16_bits(stored, tmp_path):
    pixels = DEEP[..., :stored].copy()
    path = put(tmp_path, {"a.png": imagecodecs.png_encode(pixels)}) / "a.png"
    colour = pixels[..., [0, 0, 0] if stored == 2 else [0, 1, 2]]
    np.testing.assert_array_equal(read_image(path), colour, strict=True)
    np.testing.assert_array_equal(read_image(path, 4)[..., 3], 65535 if stored == 3 else pixels[..., -1])
    np.testing.assert_allclose(read_image(path, 1)[..., 0], colour @ [0.299, 0.587, 0.114], atol=0.51)


def write_appended(path, pixels, **options):
    for band in pixels.transpose(2, 0, 1):
        tifffile.imwrite(path, band, append=True, **options)


def write_with_overviews(path, pixels, **options):
    with tifffile.TiffWriter(path) as file:
        for step in (1, 2):
            file.write(pixels[::step, ::step], planarconfig="contig", subfiletype=step - 1, metadata=None, **options)


LAYOUTS = {
    "contiguous": lambda path, pixels, **options: tifffile.imwrite(path, pixels, planarconfig="contig", **options),
    "planar": lambda path, pixels, **options: tifffile.imwrite(
        path, pixels.transpose(2, 0, 1), planarconfig="separate", compression="lzw", **options
    ),
    "tiled, big-endian": lambda path, pixels, **options: tifffile.imwrite(
        path, pixels, planarconfig="contig", tile=(16, 16), byteorder=">", compression="zlib", bigtiff=True, **options
    ),
    "pages": lambda path, pixels, **options: tifffile.imwrite(path, pixels.transpose(2, 0, 1), **options),
    "unlisted pages": lambda path, pixels, **options: tifffile.imwrite(
        path, pixels.transpose(2, 0, 1), truncate=True, **options
    ),
    "appended": write_appended,
    "overviews": write_with_overviews,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "float32"])
def test_bands_are_read_whole_or_not_at_all(layout, dtype, tmp_path):
    for count in (2, 3, 4, 6):
        pixels, path = DEEP[..., :count].astype(dtype), tmp_path / f"{count}.tif"
        LAYOUTS[layout](path, pixels, photometric="minisblack")
        np.testing.assert_array_equal(read_image(path, count), pixels, strict=True)
        for channels in {1, 3, 4} - {count}:
            with pytest.raises(InputError, match=f"{count} bands or pages, and the model takes {channels}"):
                read_image(path, channels)


@pytest.mark.parametrize("layout", ["contiguous", "planar", "tiled, big-endian", "overviews"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_colour_tiff_keeps_its_depth(layout, dtype, tmp_path):
    LAYOUTS[layout](tmp_path / "a.tif", pixels := DEEP[..., :3].astype(dtype), photometric="rgb")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels, strict=True)
    assert read_image(tmp_path / "a.tif", 1).shape == (20, 24, 1)


def test_inverted_and_palette_tiffs_give_what_they_show(tmp_path):
    tifffile.imwrite(tmp_path / "inverted.tif", DEEP[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(read_image(tmp_path / "inverted.tif", 1), 65535 - DEEP[..., :1])
    colours = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    with tifffile.TiffWriter(tmp_path / "palette.tif") as file:
        for kind in (0, 1):  # the second is a thumbnail
            file.write(GREYS, colormap=colours * 257, subfiletype=kind)
    np.testing.assert_array_equal(read_image(tmp_path / "palette.tif"), colours.T[GREYS])


def save_frames(path, *frames):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.tif", lambda path: save_frames(path, COLOURS, COLOURS), "2 pages"),
        ("a.tif", lambda path: save_frames(path, GREYS, GREYS, GREYS.T), "3 pages"),
        ("a.tif", lambda path: tifffile.imwrite(path, DEEP[..., :4].astype("u1"), extrasamples=[0]), "4 bands"),
        ("a.tif", lambda path: tifffile.imwrite(path, np.full((5, 5), np.nan)), "NaN"),
        ("a.gif", lambda path: save_frames(path, COLOURS, 255 - COLOURS), "several frames"),
        ("a.png", lambda path: save_frames(path, COLOURS, 255 - COLOURS), "several frames"),
        ("a.ppm", lambda path: path.write_bytes(b"P6\n# a\n1 1\n1023\n" + bytes(6)), "more than 8 bits"),
        ("a.jp2", lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(DEEP[..., :3].copy())), "more than 8 bits"),
        (
            "a.avif",
            lambda path: path.write_bytes(imagecodecs.avif_encode(DEEP[..., :3] >> 6, bitspersample=10, speed=10)),
            "more than 8 bits",
        ),
    ],
)
def test_what_would_be_read_in_part_is_refused(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["a.ppm", "a.jp2", "a.avif"])
def test_those_formats_are_read_in_8_bits(name, tmp_path):
    assert read_image(put(tmp_path, {name: None}) / name).shape == (10, 20, 3)


def test_only_files_that_need_the_other_libraries_ask_for_them(tmp_path, monkeypatch):
    put(tmp_path, {"plain.tif": COLOURS, "grey.png": DEEP[..., 0], "deep.tif": DEEP[..., 0]})
    put(tmp_path, {"deep.png": imagecodecs.png_encode(DEEP[..., :3].copy())})
    for library in ("tifffile", "imagecodecs"):
        monkeypatch.setitem(sys.modules, library, None)
    np.testing.assert_array_equal(read_image(tmp_path / "plain.tif"), COLOURS)
    np.testing.assert_array_equal(read_image(tmp_path / "grey.png", 1), DEEP[..., :1])
    for name in ("deep.tif", "deep.png"):
        with pytest.raises(InputError, match="pip install tifffile imagecodecs"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("name", ["bad.jpg", "bad.png", "bad.webp", "bad.bmp", "bad.tif", "deep.tif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_truncated_files_are_named(name, share, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    path = put(tmp_path, {name: DEEP[..., 0] if name == "deep.tif" else pixels}) / name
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
