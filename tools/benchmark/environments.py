"""An environment for each peer. pip copies files and compiles bytecode, so none shares a file or starts cold."""

import subprocess
import sys
from pathlib import Path

_ULTRALYTICS = ["ultralytics==8.4.190", "torch==2.14.1", "torchvision==0.29.1"]
# The newest TensorFlow that Ultralytics accepts, with what its export would otherwise install by itself.
_ONNX2TF = ["tensorflow==2.19.0", "tf-keras==2.19.0", "onnx2tf==1.28.8", "onnx<1.20", "onnx-graphsurgeon", "sng4onnx"]
_ONNX2TF += ["onnxslim", "onnxruntime", "ai-edge-litert", "psutil", "protobuf>=5"]
REQUIREMENTS = {
    "tensorflow": [*_ULTRALYTICS, *_ONNX2TF],
    "litert": [*_ULTRALYTICS, "litert-torch==0.10.*", "ai-edge-litert>=2.3", "ai-edge-quantizer>=0.10"],
}


def peer_python(name: str, work: Path) -> Path:
    folder, wanted = work / "environments" / name, "\n".join(REQUIREMENTS[name])
    python, done = folder / "bin" / "python", folder / "requirements.txt"
    if not done.is_file() or done.read_text() != wanted:
        print(f"Installing the {name} peer into {folder}. That is several GB.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--compile", *REQUIREMENTS[name]], check=True)
        done.write_text(wanted)
    return python
