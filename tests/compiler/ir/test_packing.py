"""Our flatbuffer builder, against the library's reader."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgebake.compiler.tflite.packing import Packer


@pytest.mark.parametrize("length", range(5))
def test_fields_of_every_width_come_back_and_buffers_are_aligned(length):
    buffers = [schema.BufferT(), schema.BufferT(np.arange(length + 1, dtype=np.uint8), 2**40 + 1, 7)]
    scales = schema.QuantizationParametersT(scale=[0.5, 2.0], zeroPoint=np.int64([-(2**35), 3, 9])[:2])
    tensor = schema.TensorT([2, -1], schema.TensorType.INT8, 1, "é" + "x" * length, scales, isVariable=True)
    model, packer = schema.ModelT(3, subgraphs=[schema.SubGraphT([tensor], inputs=[])], buffers=buffers), Packer()

    content = packer.finish(model.Pack(packer), b"TFL3")

    found, start = schema.ModelT.InitFromPackedBuf(content, 0), np.frombuffer(content, np.uint8).ctypes.data
    (own,), (empty, buffer) = found.subgraphs[0].tensors, found.buffers
    assert (content[4:8], found.version, empty.data, len(found.subgraphs[0].inputs)) == (b"TFL3", 3, None, 0)
    assert (own.name.decode(), list(own.shape), own.type, own.isVariable) == (tensor.name, [2, -1], tensor.type, True)
    assert (list(own.quantization.scale), list(own.quantization.zeroPoint)) == ([0.5, 2], [-(2**35), 3])
    assert (list(buffer.data), buffer.offset, buffer.size) == (list(range(length + 1)), 2**40 + 1, 7)
    assert (buffer.data.ctypes.data - start) % 16 == (own.quantization.zeroPoint.ctypes.data - start) % 8 == 0
