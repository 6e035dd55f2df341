"""ONNX Runtime's QNN provider: a Snapdragon's Hexagon NPU, or on x86-64 Linux the simulator of one."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from ...records.contract import Contract
from ...records.errors import NotRunnable
from ...records.verdict import SIMULATOR
from .onnxruntime import SessionRunner, make_session_options

_TWIN = "To run the uncompiled model on the CPU, pass twin=True."


class QnnRunner(SessionRunner):
    def __init__(self, model: Path, contract: Contract) -> None:
        super().__init__(contract)
        self._session = open_session(model, {}, {})

    def describe(self) -> dict[str, str]:
        library, devices = _provider()
        described = {"name": "onnxruntime-qnn", "version": library.__version__, "provider": self.provider}
        is_real = any(found.device.type == onnxruntime.OrtHardwareDeviceType.NPU for found in devices)
        return described if is_real else described | {SIMULATOR: "Qualcomm's HTP simulator"}


def open_session(model: Path, provider_options: Mapping[str, str], settings: Mapping[str, Any]) -> Any:
    """Opens the model on the HTP backend. That fails if any op would be left to the CPU."""
    library, devices = _provider()
    options = make_session_options({"session.disable_cpu_ep_fallback": 1, "intra_op_num_threads": 1, **settings})
    options.add_provider_for_devices(devices, {"backend_path": library.get_qnn_htp_path(), **provider_options})
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


@functools.cache
def _provider() -> tuple[Any, list[Any]]:
    """Registers the provider, which a process may do only once. Returns its package, and the devices that it offers."""
    try:
        import onnxruntime_qnn as library
    except ImportError as error:
        raise NotRunnable(f"onnxruntime-qnn is not installed. Run `pip install onnxruntime-qnn`. {_TWIN}") from error
    onnxruntime.disable_telemetry_events()
    if not any(found.ep_name == library.EP_NAME for found in onnxruntime.get_ep_devices()):  # the caller may have
        onnxruntime.register_execution_provider_library(library.EP_NAME, library.get_library_path())
    if not (devices := [found for found in onnxruntime.get_ep_devices() if found.ep_name == library.EP_NAME]):
        raise NotRunnable(
            f"The QNN provider finds no Hexagon NPU here. Run it on a Snapdragon, or x86-64 Linux. {_TWIN}"
        )
    return library, [found for found in devices if found.device.type != onnxruntime.OrtHardwareDeviceType.GPU]
