"""Runs in a peer's environment: peer_onnx2tf.py MODEL.onnx SAMPLES.npz FORM writes out/peer_*.tflite here.

FORM is float, per-channel or per-tensor.
"""

import shutil
import sys

import numpy as np
import onnx2tf


def main() -> None:
    source, samples, form = sys.argv[1:]
    shapes, data = [], []
    for index, (name, rows) in enumerate(np.load(samples).items()):
        shapes.append(f"{name}:{','.join(map(str, rows.shape[1:]))}")
        if form != "float":
            np.save(f"{index}.npy", np.moveaxis(rows[:, 0], 1, -1))  # as its file has them
            data.append([name, f"{index}.npy", 0.0, 1.0])
    onnx2tf.convert(
        input_onnx_file_path=shutil.copyfile(source, "peer.onnx"),  # it rewrites that file
        output_folder_path="out",
        overwrite_input_shape=shapes,
        output_integer_quantized_tflite=form != "float",
        quant_type="per-channel" if form == "float" else form,
        custom_input_op_name_np_data_path=data or None,
        verbosity="error",
    )


if __name__ == "__main__":
    main()
