"""Peak memory of an INT8 build with few and with many calibration images: python -m tools.memory FOLDER."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from tools.benchmark.processes import measure

SIDE = 224
MOST_GROWTH = 0.15


def write_model(path: Path) -> None:
    random, lines, weights = np.random.default_rng(0), [], []
    for layer, (before, after) in enumerate(itertools.pairwise([3, 8, 16, 32])):
        values = random.normal(0, (9 * before) ** -0.5, (after, before, 3, 3)).astype(np.float32)
        weights.append(onnx.numpy_helper.from_array(values, f"w{layer}"))
        lines.append(
            f"c{layer} = Conv<strides=[2,2], pads=[1,1,1,1]>(x{layer}, w{layer}) x{layer + 1} = Relu(c{layer})"
        )
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> net (float[1,3,{SIDE},{SIDE}] x0) => (float[1,32] y) '
        f"{{ {' '.join(lines)} pooled = GlobalAveragePool(x3) y = Flatten(pooled) }}"
    )
    model.graph.initializer.extend(weights)
    onnx.save(model, path)


def write_images(folder: Path, count: int) -> None:
    folder.mkdir()
    random = np.random.default_rng(count)
    for index in range(count):
        colours = Image.fromarray(random.integers(0, random.integers(64, 257), (6, 8, 3), np.uint8))
        colours.resize((320, 240), Image.Resampling.BILINEAR).save(folder / f"{index:05}.jpg")


def peak_of_build(folder: Path, count: int) -> int:
    write_images(images := folder / f"images-{count}", count)
    recipe = ["model=onnx", "model.path=net.onnx", "targets=[tflite_int8]", "cache=store"]
    data = [f"calibration.path={images}", f"calibration.count={count}"]
    return measure([sys.executable, "-m", "edgebake", "build", *recipe, *data], folder).peak_bytes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the images, the store and the log")
    parser.add_argument("--counts", type=int, nargs=2, default=[200, 2000], metavar=("FEW", "MANY"))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=args.folder.absolute()))
    write_model(folder / "net.onnx")
    # The conversion does not read the images, and its own peak could hide theirs. So it is cached first.
    peak_of_build(folder, 2)
    peaks = [peak_of_build(folder, count) for count in args.counts]
    for count, peak in zip(args.counts, peaks, strict=True):
        print(f"{count:6} images: {peak / 1e6:.0f} MB")
    growth = peaks[1] / peaks[0] - 1
    print(f"growth: {growth:+.1%}, of {MOST_GROWTH:.0%} allowed")
    return int(growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
