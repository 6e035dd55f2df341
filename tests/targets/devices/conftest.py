import pytest

from edgebake.compiler.ir import ops
from tests.targets.devices.models import Net


@pytest.fixture
def model(tmp_path):
    """Four INT8 ops that every device maps."""
    net = Net()
    net.conv()
    net.pool()
    net.conv()
    net.op(ops.Relu)
    return net.save(tmp_path / "net.tflite")
