"""The schema of a recipe."""

from dataclasses import dataclass, field
from typing import Any

from edgebake.config.fields import choice, location, locations
from edgebake.config.sections.conversion import Convert, Input, Onnx, Tflite
from edgebake.config.sections.data import Calibration, Eval
from edgebake.config.sections.devices import EdgeTpu, Vela
from edgebake.config.sections.quantization import Quant
from edgebake.config.sections.release import Release
from edgebake.config.sections.reporting import Latency, Report
from edgebake.config.sections.running import Running
from edgebake.config.sections.tuning import Tune
from edgebake.config.sections.verification import Gate, Runtime, Tolerance, Verify


@dataclass
class Recipe(Running):
    model: Any = None  # one of MODEL_SCHEMAS, chosen by model.kind
    input: Input = field(default_factory=Input)
    head: str = choice("auto", "original", "normalized", "raw")
    per_stride: bool | None = None
    plugins: list[str] = locations()
    consumer: str = choice("generic", "ultralytics", "frigate", "mobile_gpu")
    targets: list[str] | None = None
    target: dict[str, Tolerance] = field(default_factory=dict)
    onnx: Onnx = field(default_factory=Onnx)
    convert: Convert = field(default_factory=Convert)
    tflite: Tflite = field(default_factory=Tflite)
    quant: Quant = field(default_factory=Quant)
    calibration: Calibration = field(default_factory=Calibration)
    eval: Eval = field(default_factory=Eval)
    verify: Verify = field(default_factory=Verify)
    gate: Gate = field(default_factory=Gate)
    runtime: Runtime = field(default_factory=Runtime)
    edgetpu: EdgeTpu = field(default_factory=EdgeTpu)
    vela: Vela = field(default_factory=Vela)
    report: Report = field(default_factory=Report)
    latency: Latency = field(default_factory=Latency)
    tune: Tune = field(default_factory=Tune)
    release: Release = field(default_factory=Release)
    baseline: str | None = location()
