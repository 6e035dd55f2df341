"""PICTURE SCRIPT...: what each script makes of the outputs in the .npz beside it, and of the picture as its input."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np


def decoded(picture, file):
    script, outputs, fed = runpy.run_path(file), list(np.load(Path(file).with_suffix(".npz")).values()), []
    (contract,) = script["FILES"].values()

    def run(inputs):
        fed.extend(script["encode_inputs"](inputs, contract))
        return script["restore"](outputs, contract)

    def own(outputs):
        return {"pred_keypoints": outputs[0][0], "pred_scores": [0.9, 0.1]}

    pixels = script["read_image"](Path(picture), contract.preprocessing.channels)
    (found,) = script["predict_pictures"]([pixels], run, contract, 0.25, None, 6, own)
    return {key: values.tolist() for key, values in dict(found, fed=fed[0]).items()}


print(json.dumps([decoded(sys.argv[1], file) for file in sys.argv[2:]]))
