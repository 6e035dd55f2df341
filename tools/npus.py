"""Installs Rockchip's and Qualcomm's toolchains into WORK, and runs tests/npus against them.

    python tools/npus.py WORK [PYTEST_ARGUMENT ...]

Both need x86-64 Linux. They are reused once they are there, and edgebake's own environment is left as it is.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from matrix import ROOT, environment

QNN = "onnxruntime-qnn==2.7.0"
RKNN = "rknn-toolkit2==2.5.0"
# The toolkit asks for an old torch, whose usual build brings gigabytes of CUDA. It runs with this one too.
_RKNN_NEEDS = """torch==2.13.0 numpy==1.26.4 onnx==1.18.0 onnxruntime==1.26.0 protobuf==4.25.4 psutil==7.2.2
ruamel.yaml==0.19.1 scipy==1.17.1 tqdm==4.70.2 opencv-python-headless==4.11.0.86 fast-histogram==0.14 setuptools<81"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    args, for_pytest = parser.parse_known_args()
    work = args.work.resolve()
    python = environment(work / "rknn", sys.executable, _RKNN_NEEDS.split())
    install = ["-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([python, *install, RKNN], check=True)
    if not (qnn := work / QNN).is_dir():
        subprocess.run([sys.executable, *install, "--target", qnn, QNN], check=True)
    variables = os.environ | {"EDGEBAKE_RKNN_PYTHON": python, "PYTHONPATH": str(qnn)}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "tests/npus", *for_pytest], cwd=ROOT, env=variables
    ).returncode


if __name__ == "__main__":
    sys.exit(main())
