"""Runs in a peer's environment: peer_nncf.py MODEL.onnx SAMPLES.npz writes peer.xml and peer.bin here.

peer_nncf.py peer.xml answers each pickled list of inputs with the outputs, and the seconds that they took.
"""

import pickle
import sys
import time

import numpy as np
import openvino


def quantize(source: str, samples: str) -> None:
    import nncf

    inputs = dict(np.load(samples))
    shapes = {name: openvino.PartialShape(list(rows.shape[1:])) for name, rows in inputs.items()}
    model = openvino.convert_model(
        source, input=shapes
    )  # unlike `read_model`, it fuses what NNCF expects to find fused
    feeds = [dict(zip(inputs, map(np.asarray, sample), strict=True)) for sample in zip(*inputs.values(), strict=True)]
    openvino.save_model(nncf.quantize(model, nncf.Dataset(feeds)), "peer.xml", compress_to_fp16=False)


def serve(file: str) -> None:
    # What is left in float would otherwise run in bfloat16, on the processors that have it.
    model = openvino.Core().compile_model(file, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"})
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        inputs, started = pickle.load(sys.stdin.buffer), time.perf_counter()
        outputs = model(inputs).to_tuple()
        pickle.dump((outputs, time.perf_counter() - started), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    if len(sys.argv) == 2:
        serve(sys.argv[1])
    else:
        quantize(*sys.argv[1:])
