"""Builds float and INT8 TFLite for many architectures, and prints a table of them beside plain onnx2tf.

    python tools/zoo.py WORK PHOTOS [--only NAME ...] [--no-plain]

PHOTOS is a folder of at least 16 images. Results in WORK are kept; --only builds those models again.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from zoo_models import ZOO

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.tflite.reader import read
from edgebake.engine.pool import Pool
from edgebake.records.manifest import read_manifest
from edgebake.records.verdict import judged_parts

COMMON = ["targets=[onnx,tflite_fp32,tflite_int8]", "calibration.count=8", "verify.count=4"]
COMMON += ["quant.method=minmax", "quant.rounding=nearest"]


class LastingPool(Pool):
    """Importing the frameworks for each model would take as long as converting it."""

    def keep_only(self, kinds: Any) -> None:
        pass

    def close(self) -> None:
        self._stop([worker for worker in self._workers if worker.busy])


def build(name: str, folder: Path, photos: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    overrides, is_trained = ZOO[name](folder, photos)
    data = [] if any(word.startswith("calibration.path") for word in overrides) else [f"calibration.path={photos}"]
    try:
        result = edgebake.build([*overrides, *data, *COMMON, f"out={folder / 'out'}"])
    except edgebake.InputError as error:
        return {"trained": is_trained, "errors": [str(error)], "verdicts": {}, "warnings": []}
    verdicts = {target: artifact["verification"]["status"] for target, artifact in result.artifacts.items()}
    row = {"trained": is_trained, "errors": result.errors, "verdicts": verdicts, "warnings": result.warnings}
    if artifact := result.artifacts.get("tflite_fp32"):
        row |= artifact["contract"]["conversion"] | {"transposes": count_transposes(result.out / artifact["path"])}
    return row


def count_transposes(path: Path) -> int:
    return sum(isinstance(op, ops.Transpose) for op in read(path).ops)


def largest_error(folder: Path) -> float:
    verdict = read_manifest(folder / "out").artifacts["tflite_fp32"].verification
    return max(part.relative_error for part in judged_parts(verdict.outputs))


def describe(name: str, folder: Path) -> list[str]:
    row, plain = json.loads((folder / "row.json").read_text()), "not run"
    if (folder / "plain.json").exists():
        plain = json.loads((folder / "plain.json").read_text())["result"]
        plain += f" ({count_transposes(folder / 'plain.tflite')})" if plain == "right" else ""
    in_float = f"{row['verdicts']['tflite_fp32']} ({row['transposes']})" if "method" in row else "not built"
    in_int8 = {"passed": "passed", "failed": "runs"}.get(row["verdicts"].get("tflite_int8"), "not built")
    error = f"{largest_error(folder):.0e}" if "method" in row else ""
    repairs = ", ".join([*row.get("rewrites", []), row.get("method", "")])
    return [name, "trained" if row["trained"] else "random", in_float, error, in_int8, repairs, plain]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(ZOO), default=[], metavar="NAME")
    parser.add_argument("--no-plain", action="store_true", help="do not run plain onnx2tf")
    args = parser.parse_args()
    folders, pool = {name: args.work.resolve() / name.replace(" ", "_") for name in ZOO}, LastingPool(2)
    try:
        for name in args.only or [name for name in ZOO if not (folders[name] / "row.json").exists()]:
            folders[name].mkdir(parents=True, exist_ok=True)
            with mock.patch("edgebake.engine.scheduler.Pool", lambda *_: pool):
                row = build(name, folders[name], args.photos.resolve())
            (folders[name] / "row.json").write_text(json.dumps(row))
            print(*describe(name, folders[name]), *row["errors"], sep=" | ", file=sys.stderr)
    finally:
        Pool.close(pool)
    if not args.no_plain:
        subprocess.run([sys.executable, Path(__file__).with_name("zoo_plain.py"), *folders.values()], check=True)
    print(
        "| Model | Weights | Float TFLite (transposes) | Error | INT8 | Rewrites, method | Plain onnx2tf (transposes) |"
    )
    print("|---" * 7 + "|")
    for name, folder in folders.items():
        if (folder / "row.json").exists():
            print(f"| {' | '.join(describe(name, folder))} |")


if __name__ == "__main__":
    main()
