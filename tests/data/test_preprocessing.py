import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebake.data.preprocessing import fit, place
from edgebake.records.contract import Preprocessing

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
