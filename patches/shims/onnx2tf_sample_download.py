"""Keeps onnx2tf from downloading sample images in the middle of a conversion.

It uses them only to tell tensor layouts apart by value, and seeded noise does that as well. Without this, a machine
without a network fails with a ConnectionError. Delete it when onnx2tf.convert stops calling download_test_image_data.
"""

import contextlib
from collections.abc import Iterator
from unittest import mock

from .probe import source_of


def needed() -> bool:
    return "download_test_image_data()" in source_of("onnx2tf", "onnx2tf.py")


@contextlib.contextmanager
def applied() -> Iterator[None]:
    import numpy as np

    pictures = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
    with mock.patch("onnx2tf.onnx2tf.download_test_image_data", lambda: pictures):
        yield
