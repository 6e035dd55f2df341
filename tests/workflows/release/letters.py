"""A small classifier of a dozen letters, trained in a fraction of a second."""

from functools import cache

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

from tests.compiler.conversion.helpers import onnx_model

LETTERS = "ABCEFGHKOPRX"
NET = """<ir_version: 8, opset_import: ["" : 17]>
net (float[1,144] x) => (float[1,12] scores) {
    sums = Gemm(x, w1, b1) hidden = Relu(sums) scores = Gemm(hidden, w2, b2)
}"""
RECIPE = ["model=onnx", "model.path=letters.onnx", "model.task=classify", "model.labels=letters.txt"]
RECIPE += ["eval.path=val.npz", "eval.labels=val.npz", "targets=[onnx]"]


@cache
def drawn(each, seed):
    """Letters that are turned, moved and noisy, and their classes."""
    random, font, rows = np.random.default_rng(seed), ImageFont.load_default(20), []
    for letter in LETTERS:
        ImageDraw.Draw(upright := Image.new("L", (24, 24))).text((12, 12), letter, 255, font, "mm")
        for angle, shift in zip(random.normal(0, 10, each), random.normal(0, 1.2, (each, 2)), strict=True):
            rows.append(np.ravel(upright.rotate(angle, Image.Resampling.BILINEAR, translate=tuple(shift)).reduce(2)))
    noisy = np.array(rows) / 255 + random.normal(0, 0.15, (len(rows), 144))
    return noisy.astype(np.float32), np.repeat(np.arange(len(LETTERS)), each)


def train(seed, each=300, epochs=8, without=None):
    """Returns the weights after gradient descent with momentum. The seed sets their start and the order of batches."""
    random, (x, y) = np.random.default_rng(seed), drawn(each, 0)
    if without:
        x, y = (array[y != LETTERS.index(without)] for array in (x, y))
    w = {"w1": random.normal(0, 0.1, (144, 64)), "b1": np.zeros(64)}
    w |= {"w2": random.normal(0, 0.1, (64, 12)), "b2": np.zeros(12)}
    speed = dict.fromkeys(w, 0)
    for epoch in range(epochs):
        for batch in np.array_split(random.permutation(len(x)), len(x) // 32):
            hidden = np.maximum(x[batch] @ w["w1"] + w["b1"], 0)
            odds = np.exp((scores := hidden @ w["w2"] + w["b2"]) - scores.max(1, keepdims=True))
            error = (odds / odds.sum(1, keepdims=True) - np.eye(12)[y[batch]]) / len(batch)
            back = error @ w["w2"].T * (hidden > 0)
            slopes = {"w1": x[batch].T @ back, "b1": back.sum(0), "w2": hidden.T @ error, "b2": error.sum(0)}
            for name, slope in slopes.items():
                speed[name] = 0.9 * speed[name] + slope
                w[name] -= 0.08 * (1 - epoch / epochs) * speed[name]
    return {name: values.astype(np.float32) for name, values in w.items()}


def scores_of(w, x):
    return np.maximum(x @ w["w1"] + w["b1"], 0) @ w["w2"] + w["b2"]


def write_letters(folder, weights, each=50):
    onnx.save(onnx_model(NET, **weights), folder / "letters.onnx")
    (folder / "letters.txt").write_text("".join(f"letter {letter}\n" for letter in LETTERS))
    np.savez(folder / "val.npz", **dict(zip(("x", "labels"), drawn(each, 1), strict=True)))
