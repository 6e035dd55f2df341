"""Builds an environment for each version set, runs a conformance set in it, and prints a table of what passed.

    python tools/matrix.py WORK [--sets NAME ...] [--python312 PATH]
    python tools/matrix.py WORK --clients [--install-only]

The conformance models are ONNX files, so no environment needs PyTorch. Environments in WORK are reused.
With --clients, it installs the programs that load our files, and runs tests/clients against them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent
CONVERTERS = ("tensorflow", "onnx2tf", "onnx", "onnx-graphsurgeon")
# What each set asks for in place of the project's own requirement. `pinned` is the environment that runs this tool.
SETS = {
    "pinned": [],
    "old": ["tensorflow==2.19.*", "tf-keras==2.19.*", "onnx-graphsurgeon==0.5.*"],
    "newest": ["tensorflow", "tf-keras"],
    "onnx2tf2": ["onnx2tf[tensorflow]>=2,<3"],
}
# Only what its interpreter imports: the rest of its dependencies no longer resolves for that Python.
_TENSORFLOW_2_5 = """tensorflow-cpu==2.5.3 numpy==1.19.5 pillow==8.1.2 absl-py==0.15.0 astunparse==1.6.3
flatbuffers==1.12 gast==0.4.0 keras-preprocessing==1.1.2 opt-einsum==3.3.0 protobuf==3.19.6 six==1.15.0 termcolor==2.3.0
typing-extensions==3.7.4.3 wrapt==1.14.1"""
# Likewise, it leaves out what only MediaPipe's audio tasks need.
_MEDIAPIPE = """mediapipe==1.5.0 numpy==2.4.6 pillow==13.0.0 absl-py==2.5.1 certifi==2026.10.19.post1 contourpy==1.3.3
cycler==0.12.1 flatbuffers==25.12.19 fonttools==4.69.1 kiwisolver==1.5.1 matplotlib==3.11.2 packaging==26.4
opencv-contrib-python==5.1.0.95 pyparsing==3.3.4 python-dateutil==4.0.0 tzdata==2026.6"""
# Each client's Python, and all its packages. tflite-micro comes with the extra `dev`.
CLIENTS = {
    "oldest": ("3.7", "tflite-runtime==2.7.0 numpy==1.21.6 pillow==9.5.0"),
    "tensorflow-2.5": ("3.7", _TENSORFLOW_2_5),
    "tflite-runtime": ("3.11", "tflite-runtime==2.14.0 numpy==1.26.4 pillow==13.0.0"),
    "mediapipe": ("3.11", _MEDIAPIPE),
}
_UNUSED = {"edgebake"}  # an extra names edgebake to include another
TARGETS = ["onnx", "saved_model", "pb", *(f"tflite_{form}" for form in ("fp32", "fp16", "dynamic", "int8", "int16x8"))]
CASES = {
    "convolutions": """(float[1,3,32,48] x) => (float[1,10] y) {
        a = Conv<pads=[1,1,1,1]>(x, w16x3x3x3) b = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)
        c = Conv<group=16, pads=[1,1,1,1]>(b, w16x1x3x3) d = Conv<group=2>(c, w128x8x1x1) e = Relu(d)
        f = GlobalAveragePool(e) g = Flatten(f) y = MatMul(g, w128x10) }""",
    "layout": """(float[1,4,64,16] x) => (float[1,8,16,64] y) {
        a = Conv(x, w8x4x1x1) b = Transpose<perm=[0,1,3,2]>(a) c = Conv<pads=[1,1,1,1]>(b, w8x8x3x3)
        d = MatMul(c, w64x64) e = BatchNormalization(d, w8, w8, w8, ones) f = Relu(e) y = Add(c, f) }""",
    "gelu_top_k": """(float[1,64] x) => (float[1,5] y) {
        a = MatMul(x, w64x64) b = Div(a, root) c = Erf(b) d = Add(c, one) e = Mul(a, d) f = Mul(e, half)
        y, rows = TopK(f, five) }""",
}
_CONSTANTS = {"ones": np.ones(8, "f"), "root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}


def write_case(name: str, folder: Path) -> None:
    """A weight's name spells its shape."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {name} {CASES[name]}')
    random, arrays = np.random.default_rng(0), {**_CONSTANTS, "five": np.array([5])}
    for tensor in dict.fromkeys(tensor for node in model.graph.node for tensor in node.input):
        if tensor.startswith("w"):
            arrays[tensor] = random.standard_normal([int(size) for size in tensor[1:].split("x")], "f") / 4
        if tensor in arrays:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(arrays[tensor]), tensor))
    onnx.save(model, folder / f"{name}.onnx")
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    np.save(folder / f"{name}.npy", random.standard_normal([24, *shape[1:]], "f"))


def environment(folder: Path, base: str, requirements: list[str]) -> str:
    python, done = str(folder / "bin" / "python"), folder / "requirements.json"
    if not done.is_file() or json.loads(done.read_text()) != requirements:
        subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements], check=True)
        done.write_text(json.dumps(requirements))
    return python


def with_edgebake(folder: Path, changes: list[str]) -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    left_out = _UNUSED | {Requirement(change).name for change in changes}
    extras = project["optional-dependencies"]
    own = project["dependencies"] + extras["tflite"] + extras["onnx"]
    python = environment(folder, sys.executable, [r for r in own if Requirement(r).name not in left_out] + changes)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", "--editable", ROOT], check=True)
    return python


def python_of(work: Path, version: str) -> str:
    """This interpreter if it has that version, or else one from conda-forge, or without micromamba one on PATH."""
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    if not (python := work / f"python{version}/bin/python").is_file():
        if not shutil.which("micromamba"):
            if found := shutil.which(f"python{version}"):
                return found
            raise OSError(f"it needs python{version} or micromamba on PATH")
        create = ["micromamba", "create", "-qy", "-p", str(python.parents[1]), "-c", "conda-forge", f"python={version}"]
        subprocess.run(create, check=True)
    return str(python)


def install_clients(work: Path) -> bool:
    """Returns whether all of them could be installed."""
    is_complete = True
    for name, (version, pins) in CLIENTS.items():
        try:
            environment(work / name, python_of(work, version), ["--no-deps", *pins.split()])
        except (subprocess.CalledProcessError, OSError) as error:
            print(f"The client {name} cannot be installed: {error}", flush=True)
            shutil.rmtree(work / name, ignore_errors=True)
            is_complete = False
    return is_complete


def conform(python: str, work: Path, name: str, case: str, overrides: list[str]) -> str:
    out = work / "out" / name / case
    recipe = ["model=onnx", f"model.path={work / case}.onnx", f"calibration.path={work / case}.npy", *overrides]
    recipe += ["calibration.count=16", f"targets=[{','.join(TARGETS)}]", f"out={out}", f"cache={work / 'cache' / name}"]
    recipe += ["quant.allow_float=true"] * ("TopK" in CASES[case])  # it has no 16-bit kernel
    run = subprocess.run([python, "-m", "edgebake", "build", *recipe, "--json"], capture_output=True, text=True)
    if not run.stdout.startswith("{"):
        return f"failed: {run.stderr.strip()[-200:]}"
    report = json.loads(run.stdout)
    if missed := [target for target in TARGETS if report["artifacts"].get(target, {}).get("status") != "passed"]:
        print(*report["errors"], sep="\n", file=sys.stderr)
        return f"failed: {', '.join(missed)}"
    conversion = json.loads((out / "manifest.json").read_text())["artifacts"]["saved_model"]["contract"]["conversion"]
    return "passed" if conversion["fault"] is None else f"passed ({conversion['method']})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--python312", default="python3.12", help="the interpreter for onnx2tf 2")
    parser.add_argument("--clients", action="store_true")
    parser.add_argument("--install-only", action="store_true", help="install the clients, and run no tests")
    args = parser.parse_args()
    work, failed = args.work.resolve(), False
    work.mkdir(parents=True, exist_ok=True)
    if args.clients:
        if not install_clients(work):
            return 1
        tests, variables = [sys.executable, "-m", "pytest", "tests/clients"], {"EDGEBAKE_CLIENTS": str(work)}
        return 0 if args.install_only else subprocess.run(tests, cwd=ROOT, env=os.environ | variables).returncode
    for case in CASES:
        write_case(case, work)
    columns = ["Set", *CONVERTERS, *CASES]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in args.sets:
        python, converter, overrides = sys.executable, sys.executable, []
        try:
            if name == "onnx2tf2":
                converter = environment(work / name, args.python312, SETS[name])
                overrides = [f"convert.python={converter}"]
            elif SETS[name]:
                python = converter = with_edgebake(work / name, SETS[name])
        except (subprocess.CalledProcessError, OSError) as error:
            print(f"| {name} | not run: its environment cannot be built ({type(error).__name__}) |", flush=True)
            failed = True
            continue
        query = "from importlib import metadata as m; print(*(f'{d.name} {d.version}' for d in m.distributions()))"
        words = subprocess.check_output([converter, "-c", query], text=True).lower().replace("_", "-").split()
        versions = dict(zip(words[::2], words[1::2], strict=True))
        results = [conform(python, work, name, case, overrides) for case in CASES]
        print(f"| {' | '.join([name, *(versions.get(tool, '-') for tool in CONVERTERS), *results])} |", flush=True)
        failed |= any(result.startswith("failed") for result in results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
