"""Runs in a peer's environment: peer_ai_edge_quantizer.py FLOAT.tflite SAMPLES.npz writes peer.tflite here."""

import os
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe


def main() -> None:
    model, samples = sys.argv[1:]
    interpreter = Interpreter(model)
    (signature,) = interpreter.get_signature_list()
    names = {d["index"]: name for name, d in interpreter.get_signature_runner(signature).get_input_details().items()}
    inputs = {
        names[detail["index"]]: rows if rows.shape[1:] == tuple(detail["shape"]) else np.moveaxis(rows, 2, -1)
        for detail, rows in zip(interpreter.get_input_details(), np.load(samples).values(), strict=True)
    }
    feeds = [dict(zip(inputs, map(np.asarray, sample), strict=True)) for sample in zip(*inputs.values(), strict=True)]
    job = quantizer.Quantizer(model, recipe.static_wi8_ai8())
    ranges = job.calibrate({signature: feeds}, num_threads=len(os.sched_getaffinity(0)))  # its default is 16
    job.quantize(ranges).export_model("peer.tflite", overwrite=True)


if __name__ == "__main__":
    main()
