"""An ONNX model is one protobuf message, and a TFLite file one flatbuffer. Neither can pass 2 GiB."""

from ..records.errors import InputError

LARGEST_MODEL_BYTES = 2**31 - 1


def require_within_limit(size: int, what: str) -> None:
    if size > LARGEST_MODEL_BYTES:
        raise InputError(
            f"{what} takes {size / 2**30:.2f} GiB, and the limit is 2 GiB: an ONNX or TFLite file holds no more. "
            "Use a smaller model, or export it in parts."
        )
