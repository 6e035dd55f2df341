"""What `edgebake inspect` finds in an ONNX file."""

from msgspec import Struct


class Port(Struct):
    name: str
    shape: list[int]
    dtype: str


class Obstacle(Struct):
    """Ops of one kind. `places` are node names for ONNX's ops, and tensor names for TFLite's."""

    op: str
    places: list[str]


class Survey(Struct):
    inputs: list[Port]
    outputs: list[Port]
    ops: dict[str, int]
    not_lowered: list[Obstacle]  # each goes to onnx2tf
    conversion_error: str | None
    not_quantized: list[Obstacle] | None  # None if there is no float file to quantize
    warnings: list[str]


def grouped(pairs: list[tuple[str, str]]) -> list[Obstacle]:
    """From pairs of an op and a place."""
    return [Obstacle(op, [place for other, place in pairs if other == op]) for op in dict(pairs)]
