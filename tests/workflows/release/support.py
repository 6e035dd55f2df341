import json
import shutil

import numpy as np
import onnx

from edgebake.records.files import digest_folder, json_bytes
from edgebake.workflows.release.integrity import format_sums
from tests.compiler.conversion.helpers import onnx_model

NET = """<ir_version: 8, opset_import: ["" : 17]>
net (float[1,3,16,16] picture) => (float[1,6] scores) {
    features = Conv<strides=[2,2]>(picture, weight) active = Relu(features)
    pooled = GlobalAveragePool(active) flat = Flatten(pooled) scores = Gemm<transB=1>(flat, dense)
}"""
ONNX = ["model=onnx", "model.path=net.onnx", "model.task=classify", "model.labels=classes.txt", "eval.path=pictures"]
ONNX += ["input=unit"]


def write_model(folder, width=8, flip=False):
    dense = np.random.default_rng(1).standard_normal((6, width)).astype(np.float32)
    onnx.save(onnx_model(NET, weight=(width, 3, 3, 3), dense=-dense if flip else dense), folder / "net.onnx")


def write_project(folder, pictures):
    shutil.copytree(pictures, folder / "pictures", copy_function=shutil.copyfile)
    (folder / "classes.txt").write_text("ant\nbee\ncat\ndög\neel\nfox\n", "utf-8")
    write_model(folder)
    return folder


def read(path):
    return json.loads(path.read_bytes())


def reseal(folder):
    """Makes the provenance and the sums agree with edited files, as if the release had written them so."""
    digests = digest_folder(folder)
    statement = read(folder / "provenance.intoto.json")
    for subject in statement["subject"]:
        subject["digest"]["sha256"] = digests[subject["name"]]
    (folder / "provenance.intoto.json").write_bytes(json_bytes(statement))
    (folder / "SHA256SUMS").unlink()
    (folder / "SHA256SUMS").write_bytes(format_sums(digest_folder(folder)))


def statuses(findings):
    return {check.name: check.status for check in findings.checks}
