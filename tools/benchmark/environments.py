"""An environment for each peer. pip copies files and compiles bytecode, so none shares a file or starts cold."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

_ULTRALYTICS = ["ultralytics==8.4.190", "torch==2.14.1", "torchvision==0.29.1"]
# The newest TensorFlow that Ultralytics accepts, with what its export would otherwise install by itself.
_ONNX2TF = ["tensorflow==2.19.0", "tf-keras==2.19.0", "onnx2tf==1.28.8", "onnx<1.20", "onnx-graphsurgeon", "sng4onnx"]
_ONNX2TF += ["onnxslim", "onnxruntime", "ai-edge-litert", "psutil", "protobuf>=5"]
_QUICK = "ml-dtypes==0.6.0"  # as edgebake has it: 0.7.0 takes a second to import
REQUIREMENTS = {
    "tensorflow": [*_ULTRALYTICS, *_ONNX2TF, _QUICK],
    "litert": [*_ULTRALYTICS, "litert-torch==0.10.*", "ai-edge-litert>=2.3", "ai-edge-quantizer>=0.10", _QUICK],
    "ai-edge-quantizer": ["ai-edge-quantizer==0.10.0", _QUICK],
    "nncf": ["nncf==3.4.0", "openvino==2026.5.1"],
    "onnx2tf2": ["onnx2tf==2.6.9"],
}


def peer_python(name: str, work: Path) -> Path:
    folder, wanted = work / "environments" / name, "\n".join(REQUIREMENTS[name])
    python, done = folder / "bin" / "python", folder / "requirements.txt"
    if not done.is_file() or done.read_text() != wanted:
        print(f"Installing the {name} peer into {folder}.", file=sys.stderr)
        base = _python312(work) if name == "onnx2tf2" else sys.executable
        subprocess.run([base, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--compile", *REQUIREMENTS[name]], check=True)
        done.write_text(wanted)
    return python


def _python312(work: Path) -> Path:
    """onnx2tf 2 runs on no older one."""
    if sys.version_info >= (3, 12):
        return Path(sys.executable)
    if not os.access(python := work / "python3.12/bin/python", os.X_OK):
        if not shutil.which("micromamba"):
            raise SystemExit(f"onnx2tf 2 needs Python 3.12. Install micromamba, or put that Python at {python}.")
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"]
        subprocess.run([*create, python.parents[1], "python=3.12"], check=True)
    return python
