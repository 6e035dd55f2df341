"""The real toolchains of Rockchip and Qualcomm. `python tools/npus.py WORK` installs them, and runs these tests."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def rknn_python():
    if not os.environ.get("EDGEBAKE_RKNN_PYTHON"):
        pytest.skip("the NPU makers' toolchains are installed and tested by tools/npus.py")
    return os.environ["EDGEBAKE_RKNN_PYTHON"]
