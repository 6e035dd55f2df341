"""The recipes that tests/formats/v1_builds was written from. Never change one: the stored files would no longer fit.

Each function writes a tiny model with seeded random weights, and its samples, and returns the overrides that build it.
"""

import numpy as np
import onnx
from PIL import Image

from tests.yolo import import_ultralytics

CLASSIFIER = """
(float[1,3,16,16] image) => (float[1,6] logits) {
    features = Conv<strides=[2,2], kernel_shape=[3,3]>(image, kernel)
    active = Relu(features)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    logits = MatMul(flat, dense)
}"""
MIXER = """
(float[1,2,6,4] field, float[1,5] speed) => (float[1,3,4,2] map, float[1,3] gain) {
    features = Conv<kernel_shape=[3,3]>(field, kernel)
    map = Relu(features)
    pooled = GlobalAveragePool(map)
    flat = Flatten(pooled)
    push = MatMul(speed, dense)
    gain = Add(flat, push)
}"""


def write_model(path, graph, **shapes):
    model, random = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {graph}'), _random(0)
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"  # as PyTorch's exporter names them
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.normal(0, 0.5, shape).astype("f"), name))
    onnx.save(model, path)
    return ["model=onnx", f"model.path={path}"]


def _random(seed):
    return np.random.RandomState(seed)  # the one generator whose stream NumPy promises to keep


def picture(seed):
    """Patches of colour, wider than high."""
    return _random(seed).randint(0, 256, (2, 3, 3), np.uint8).repeat(20, 0).repeat(16, 1)


def write_pictures(folder):
    for name, seeds in {"calibration": range(16), "eval": range(16, 24)}.items():
        (folder / name).mkdir()
        for seed in seeds:
            Image.fromarray(picture(seed)).save(folder / name / f"{seed:02}.png")
    return [f"calibration.path={folder / 'calibration'}", f"eval.path={folder / 'eval'}"]


def classifier(folder):
    (folder / "classes.txt").write_text("ant\nbee\ncat\ndog\neel\nfox\n")
    model = write_model(folder / "classifier.onnx", CLASSIFIER, kernel=(8, 3, 3, 3), dense=(8, 6))
    return [*model, f"model.labels={folder / 'classes.txt'}", *write_pictures(folder), "targets=[tflite_int8]"]


def npu_twin(folder):
    """The stored Edge TPU file is by the compiler's stand-in. Its twin, and both of Vela's files, are real."""
    return [*classifier(folder), "targets=[edgetpu,vela]", "edgetpu.compile=false"]


def several_inputs(folder):
    random = _random(1)
    for name, count in {"calibration": 32, "eval": 8}.items():
        shapes = {"field": (count, 2, 6, 4), "speed": (count, 5)}
        np.savez(folder / name, **{key: random.uniform(-1, 1, shape).astype("f") for key, shape in shapes.items()})
    model = write_model(folder / "mixer.onnx", MIXER, kernel=(3, 2, 3, 3), dense=(5, 3))
    data = [f"calibration.path={folder / 'calibration.npz'}", f"eval.path={folder / 'eval.npz'}"]
    return [*model, *data, "targets=[onnx,saved_model,pb,tflite_int8]"]


def raw_head(folder):
    """Three convolutions of our own under a pose head."""
    import torch

    tasks, random = import_ultralytics(folder / "settings").nn.tasks, _random(2)
    backbone = [[-1, 1, "Conv", [8, 3, stride]] for stride in (4, 2, 2)]
    layers = {"backbone": backbone, "head": [[[1, 2], 1, "Pose", [2, "kpt_shape"]]]}
    model = tasks.PoseModel({"nc": 2, "kpt_shape": [2, 3], "reg_max": 4, **layers}, verbose=False)
    for weights in model.parameters():
        if weights.requires_grad and weights.ndim == 4:
            weights.data[:] = torch.from_numpy(random.normal(0, (3 / weights[0].numel()) ** 0.5, weights.shape))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            layer.bias.data[:] = -1
    model.names = {0: "kite", 1: "crane"}
    torch.save({"model": model.eval(), "train_args": {"imgsz": 32, "task": "pose"}}, folder / "pose.pt")
    weights = ["model=ultralytics", f"model.weights={folder / 'pose.pt'}"]
    return [*weights, *write_pictures(folder), "targets=[tflite_int8]"]


def float_tail(folder):
    return [*raw_head(folder), "quant.float_tail=true"]


# By the folder that each was stored in.
RECIPES = {
    "raw_head": raw_head,
    "float_tail": float_tail,
    "npu_twin": npu_twin,
    "several_inputs": several_inputs,
    "sweep/io-int8": classifier,
    "sweep/io-uint8": lambda folder: [*classifier(folder), "quant.io=uint8"],
}
