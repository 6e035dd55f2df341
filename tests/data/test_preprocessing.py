import runpy

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebake.data.preprocessing import fit, place, to_input
from edgebake.records.contract import Contract, Preprocessing, Resize, Tensor
from edgebake.records.errors import InputError
from edgebake.records.files import plain
from edgebake.workflows.handoff.script import write_script

sides, shares = st.integers(40, 300), st.floats(0.1, 0.5)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(sides, sides, st.lists(st.integers(96, 200), min_size=2, max_size=2), shares, shares)
def test_a_box_found_in_a_letterboxed_picture_maps_back_to_where_it_was_drawn(height, width, size, x, y):
    box = np.array([[x * width, y * height], [(x + 0.4) * width, (y + 0.4) * height]]).astype(int)
    picture = np.zeros((height, width, 3), np.uint8)
    picture[box[0, 1] : box[1, 1], box[0, 0] : box[1, 0]] = 255
    how = Preprocessing(size, resize="letterbox", interpolation="linear")

    fitted, spot = fit(picture, how), place(height, width, how)

    rows, columns = np.nonzero(fitted[..., 0] > 127)
    found = np.array([[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]])
    assert fitted.shape == (*size, 3)
    assert spot.width == size[1] or spot.height == size[0]
    assert np.all(np.abs(spot.to_original(found) - box) * spot.scale <= 0.51)  # half a pixel of the input


def prepared(pixels, size, **settings):
    how = Preprocessing(size, pixels.shape[2], **settings)
    return to_input(fit(pixels, how), how)


@pytest.mark.parametrize("resize", Resize)
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "bilinear", "cubic", "bicubic"])
def test_a_deep_picture_is_prepared_as_its_8_bit_twin(resize, interpolation):
    pixels = np.random.default_rng(0).integers(40, 216, (30, 50, 3), np.uint8)
    settings = {"resize": resize, "interpolation": interpolation, "crop_fraction": 0.9, "mean": [0.4]}
    wanted = prepared(pixels, [24, 24], **settings)
    rounding = 1.2 / 255 * (2 if resize == Resize.thumbnail else 1)  # the twin is rounded each time that it is resized
    for deep, divisor in ((pixels * np.uint16(257), 255), (pixels * np.uint16(257), 65535), (pixels / 255, 255)):
        np.testing.assert_allclose(prepared(deep, [24, 24], divisor=divisor, **settings), wanted, atol=rounding)


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("uint16", {"mean": [8000 / 65535], "std": [120 / 65535]}),
        ("uint16", {"divisor": 1, "mean": [8000], "std": [120]}),
        ("uint16", {"divisor": 1000, "mean": [8], "std": [0.12]}),
        ("int16", {"divisor": 1, "mean": [8000], "std": [120]}),
        ("float32", {"divisor": 1, "mean": [8000], "std": [120]}),
    ],
)
def test_resizing_keeps_every_level_of_a_thermal_frame_in_infer_py_too(dtype, settings, tmp_path):
    frame = np.random.default_rng(0).normal(8000, 120, (8, 8, 1)).astype(dtype)
    wanted = (frame.reshape(4, 2, 4, 2).mean((1, 3), float) - 8000) / 120
    how, tensors = Preprocessing([4, 4], 1, interpolation="linear", **settings), [Tensor("x", [1, 1, 4, 4])]
    contract = Contract(tensors, tensors, tensors, preprocessing=how)
    (tmp_path / "infer.py").write_text(write_script({"model.tflite": plain(contract)}))
    tifffile.imwrite(tmp_path / "a.tif", frame[..., 0])
    script = runpy.run_path(str(tmp_path / "infer.py"))

    theirs = script["to_input"](script["fit"](script["read_image"](tmp_path / "a.tif", 1), how), how)

    for found in (to_input(fit(frame, how), how), theirs):
        np.testing.assert_allclose(found[0, 0], wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("pixels", "divisor", "message"),
    [
        (np.uint16(300), 1, "16-bit.*input.divisor=257"),
        (np.float32(200), 255, "float32 values from 200"),
        (np.int16(-5), 255, "int16 values from -5"),
    ],
)
def test_a_scale_that_could_be_meant_two_ways_is_refused(pixels, divisor, message):
    with pytest.raises(InputError, match=message):
        prepared(np.full((4, 4, 3), pixels), [4, 4], divisor=divisor)
