import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real models and images; tests that use it carry the real_data mark."""
    if not os.environ.get("EDGEBAKE_DATA"):
        pytest.skip("EDGEBAKE_DATA does not name the real data")
    return Path(os.environ["EDGEBAKE_DATA"]).resolve()
