"""The script that drives rknn-toolkit2. It is copied to a scratch folder, and runs in the toolkit's own Python 3.8+.

It compiles SOURCE with the settings in CONFIG. Given the number of a pipe, it then serves the simulator: for each line
on its standard input, it reads INPUTS, writes OUTPUTS, and writes a line to that pipe.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

SOURCE, CONFIG, COMPILED, INPUTS, OUTPUTS = "model.onnx", "config.json", "model.rknn", "inputs.npz", "outputs.npz"


def require(status: int, step: str) -> None:
    if status != 0:
        sys.exit(f"RKNN.{step} failed.")


def main() -> None:
    from rknn.api import RKNN

    toolkit = RKNN(verbose=True)  # or it would not print which layers are on the NPU
    config = json.loads(Path(CONFIG).read_text())
    dataset = config.pop("dataset", None)  # has the toolkit quantize a float model itself, as a benchmark does
    require(toolkit.config(**config), "config")
    require(toolkit.load_onnx(SOURCE), "load_onnx")
    require(toolkit.build(do_quantization=bool(dataset), dataset=dataset), "build")
    require(toolkit.export_rknn(COMPILED), "export_rknn")
    if len(sys.argv) < 2:
        return
    # With no target, this is the simulator. With one, the toolkit would start an adb server and look for boards.
    require(toolkit.init_runtime(target=None), "init_runtime")
    while os.write(int(sys.argv[1]), b"\n") and sys.stdin.readline():
        with np.load(INPUTS) as stored:
            inputs = [stored[name] for name in stored.files]
        np.savez(OUTPUTS, *toolkit.inference(inputs, data_format=["nhwc"] * len(inputs)))


if __name__ == "__main__":
    main()
