import shutil

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import edgebake
from tests.conftest import write_crops
from tests.engine.support import write_onnx

HOSTILE = "<img src=x onerror=alert(1)>&\"'模型"


def with_edge_tpu_troubles(path):
    """Adds a slice with a stride, which is a risk there, and an op that cannot run there."""
    model = onnx.load(path)
    bounds = {"starts": [0], "ends": [32], "axes": [2], "steps": [2]}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(values), name) for name, values in bounds.items())
    model.graph.node[0].input[0], model.graph.node[-1].output[0] = "thinned", "signed"
    model.graph.node.insert(0, helper.make_node("Slice", ["image", *bounds], ["thinned"], "/thin/Slice"))
    model.graph.node.append(helper.make_node("Abs", ["signed"], ["logits"], "/magnitude/Abs"))
    onnx.save(model, path)


@pytest.fixture(scope="session")
def built(lasting_pool, pictures, tmp_path_factory):
    """Gives the result of each kind of build. Their model, samples and labels have names that look like markup."""
    root, results = tmp_path_factory.mktemp("reports"), {}
    for path in sorted(write_crops(root / "eval", 40, seed=3).iterdir()):
        path.rename(path.with_name(HOSTILE + path.name))
    (root / "labels.txt").write_text("".join(f"<script>label {index}</script>\n" for index in range(6)))
    job = [*write_onnx(root / f"{HOSTILE}.onnx", seed=11), f"model.labels={root / 'labels.txt'}", "quant=fast"]
    job += [f"calibration.path={pictures}", f"eval.path={root / 'eval'}", "gate.keep=0.7", "latency.runs=2"]
    with_edge_tpu_troubles(shutil.copy(root / f"{HOSTILE}.onnx", root / "npu.onnx"))
    coarse = "quant.input_scale=2.5"  # with that, the file disagrees on many samples
    lenient = [f"target.tflite_int8.{key}=null" for key in ("min_sqnr_db", "min_agreement")]
    kinds = {
        "passed": ["targets=[onnx,tflite_fp32,tflite_int8]"],
        "failed": [
            "targets=[tflite_fp32,tflite_int8,edgetpu]",
            "edgetpu.compile=false",
            coarse,
            "gate.keep=0.98",
            "quant=per_tensor",
        ],
        "npu": [f"model.path={root / 'npu.onnx'}", "targets=[tflite_int8,edgetpu,vela]", "edgetpu.compile=false"],
        "sweep": ["targets=[tflite_int8]", "quant.granularity=channel,tensor", "quant.input_scale=null,2.5"],
        "refused": ["targets=[tflite_int8]", coarse, *lenient, "gate.keep=null", f"baseline={root / 'passed'}"],
        "classes": ["targets=[tflite_int8]", coarse, "gate.keep=null", "gate.keep_each=0.9"],
        "lost_sweep": ["target.onnx.min_sqnr_db=998,999"],
    }

    def build(kind):
        if kind not in results:
            if kind == "refused":
                build("passed")
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("edgebake.engine.scheduler.Pool", lambda size: lasting_pool)
                command = edgebake.sweep if "sweep" in kind else edgebake.build
                results[kind] = command([*job, *kinds[kind], f"out={root / kind}"])
        return results[kind]

    return build
