"""The models, what each is fed, how it is judged, and the score that it should reach. 100 is the original's."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from edgebake.records.contract import Contract, Tensor
from tools.benchmark.quantizers import OnnxJob
from tools.benchmark.scorecard import decoders
from tools.benchmark.scorecard.measures import (
    DECIBELS,
    MASK_IOU,
    SAME_DECISION,
    SAME_TEXT,
    TOP_1,
    Arrays,
    Measure,
    box_ap,
)
from tools.benchmark.scorecard.samples import Pictures, Recorded

_CALIBRATION, _VERIFICATION, _SMALL_SET = 64, 32, 160
_PEOPLE = "people/images"


@dataclass(frozen=True)
class Case:
    bar: float
    measure: Measure
    samples: Pictures | Recorded


CASES = {
    "efficientnet_lite0": Case(97, TOP_1, Pictures("imagenet", 224, 224, "crop", "RGB", 127, 128)),
    "squeezenet_fp16": Case(96, TOP_1, Pictures("imagenet", 224, 224, "crop", "BGR", (104, 117, 123))),
    "visual_wake_words": Case(98, TOP_1, Pictures(f"coco {_PEOPLE}", 96, 96, std=255, channels_last=True)),
    "yolov5n_fp16": Case(90, box_ap(decoders.yolov5), Pictures("coco", 640, 640, "pad", std=255, count=160)),
    "yolox_nano": Case(90, box_ap(decoders.yolox), Pictures("coco", 416, 416, "pad", "BGR")),
    "nanodet_m": Case(
        90,
        box_ap(decoders.nanodet),
        Pictures("coco", 320, 320, "pad", "BGR", (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)),
    ),
    "deimv2_atto": Case(85, box_ap(decoders.deim), Pictures("coco", 320, 320, std=255, with_size=True)),
    "yunet": Case(90, box_ap(decoders.yunet), Pictures(_PEOPLE, 320, 320, "pad", "BGR")),
    "selfie_segmenter": Case(95, MASK_IOU, Pictures(_PEOPLE, 256, 256, std=255, channels_last=True)),
    "pan_mobilenetv3": Case(
        90,
        MASK_IOU,
        Pictures(_PEOPLE, 512, 512, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375), count=128),
    ),
    "monodepth_small": Case(30, DECIBELS, Pictures("coco", 192, 320)),
    "espcn_x3": Case(38, DECIBELS, Pictures("coco", 224, 224, "crop", "L", std=255, count=100)),
    "ppocr_direction": Case(
        98, TOP_1, Pictures("words", 48, 192, "stretch", "BGR", 127.5, 127.5, half_upside_down=True)
    ),
    "ppocr_recognizer": Case(90, SAME_TEXT, Pictures("words", 48, 320, "pad", "BGR", 127.5, 127.5)),
    "keyword_spotter": Case(98, TOP_1, Recorded("keywords.npz")),
    "keyword_spotter_qdq": Case(99, TOP_1, Recorded("keywords_int8.npz")),
    "silero_vad": Case(98, SAME_DECISION, Recorded("silero_vad.npz")),
    "dtln_denoiser": Case(25, DECIBELS, Recorded("dtln_denoiser.npz")),
}


class Trial:
    """A case made ready: the job that contenders get, and the original's outputs on samples that they never see."""

    def __init__(self, name: str, data: Path, folder: Path) -> None:
        self.case, source = CASES[name], data / "models" / f"{name}.onnx"
        samples, shown = self.case.samples.read(data), _CALIBRATION + _VERIFICATION
        # A small set is judged on the samples of edgebake's own verification too, which decide nothing but a verdict.
        self.samples = samples[_CALIBRATION if len(samples) < _SMALL_SET else shown :]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # Fused integer kernels saturate on some processors, which the graph as written does not.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        types = {value.name: np.float16 if "float16" in value.type else None for value in session.get_inputs()}
        feeds = ({n: np.asarray(x, types[n]) for n, x in zip(types, sample, strict=True)} for sample in self.samples)
        self._expected = [[np.asarray(y, np.float32) for y in session.run(None, feed)] for feed in feeds]
        names = [value.name for value in session.get_outputs()]
        outputs = [Tensor(name, list(y.shape)) for name, y in zip(names, self._expected[0], strict=True)]
        inputs = [Tensor(name, list(x.shape), x.dtype.name) for name, x in zip(types, samples[0], strict=True)]
        self.job = OnnxJob(source, Contract(inputs, outputs, outputs), folder)
        self.job.save_samples(samples[:_CALIBRATION], samples[_CALIBRATION:shown])

    def score(self, found: list[Arrays]) -> float:
        return round(self.case.measure.of(self._expected, found), 1)
