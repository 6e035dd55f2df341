"""ONNX Runtime."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel

from ...records.contract import Contract
from ...records.errors import InputError, suggest
from ...records.machine import usable_cores
from .runner import Runner, file_name

CPU = "CPUExecutionProvider"
RUN_ERRORS = (Fail, InvalidArgument, RuntimeException)  # they share no base class of their own
# y = MatMulInteger(a, b) as an ONNX file, since the runtime alone has no library to write one.
_PRODUCT = bytes.fromhex(
    "08073a3e0a180a01610a0162120179220d4d61744d756c496e74656765721201675a09"
    "0a016112040a0208025a090a016212040a02080362090a017912040a0208064202100d"
)
_ENUMS = {
    "graph_optimization_level": onnxruntime.GraphOptimizationLevel,
    "execution_mode": onnxruntime.ExecutionMode,
    "execution_order": onnxruntime.ExecutionOrder,
}


class SessionRunner(Runner):
    """Runs a session of ONNX Runtime that a subclass opens."""

    _session: Any

    @property
    def provider(self) -> str:
        return self._session.get_providers()[0]

    @property
    def input_names(self) -> list[str]:
        return [value.name for value in self._session.get_inputs()]

    @property
    def output_names(self) -> list[str]:
        return [value.name for value in self._session.get_outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        feeds = dict(zip(map(file_name, self.contract.inputs), inputs, strict=True))
        return dict(zip(self.output_names, self._session.run(None, feeds), strict=True))

    def close(self) -> None:
        """Ends the session, and lets go of its files."""
        del self._session

    def describe(self) -> dict[str, str]:
        return {"name": "onnxruntime", "version": onnxruntime.__version__, "provider": self.provider}


class OnnxRunner(SessionRunner):
    def __init__(
        self,
        model: Path | bytes,
        contract: Contract,
        providers: Sequence[str] = (CPU,),
        session_options: Mapping[str, Any] | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(contract)
        onnxruntime.disable_telemetry_events()
        for provider in providers:
            if provider not in (known := onnxruntime.get_all_providers()):
                raise InputError(
                    f"runtime.providers: ONNX Runtime has no provider '{provider}'. {suggest(provider, known)}"
                )
        usable = [provider for provider in providers if provider in onnxruntime.get_available_providers()]
        settings = {"intra_op_num_threads": threads or usable_cores(), **(session_options or {})}
        source = str(model) if isinstance(model, Path) else model
        self._session = _open_session(source, settings, list(dict.fromkeys([*usable, CPU])))
        if providers and self.provider != providers[0]:
            self.warnings.append(f"{providers[0]} is not available here, so ONNX Runtime uses {self.provider}.")


def _open_session(source: str | bytes, settings: Mapping[str, Any], providers: list[str]) -> Any:
    if saturates():
        # The exact kernels fail where two ops share their weights or a zero point, and lack signed activations.
        with contextlib.suppress(Fail, MissingKernel):
            exact = make_session_options({"session.x64quantprecision": 1, "log_severity_level": 4, **settings})
            return onnxruntime.InferenceSession(source, exact, providers)
        settings = {"session.disable_quant_qdq": 1, **settings}
    return onnxruntime.InferenceSession(source, make_session_options(settings), providers)


@functools.cache
def saturates() -> bool:
    """Without VNNI, x86 processors add pairs of 8-bit products in 16 bits."""
    session = onnxruntime.InferenceSession(_PRODUCT, make_session_options({"intra_op_num_threads": 1}), [CPU])
    feeds = {"a": np.full((16, 16), 255, np.uint8), "b": np.full((16, 16), 127, np.int8)}
    return bool((session.run(None, feeds)[0] != 16 * 255 * 127).any())


def make_session_options(settings: Mapping[str, Any]) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    known = [name for name, value in vars(type(options)).items() if isinstance(value, property)]
    for name, value in settings.items():
        if "." in name:
            options.add_session_config_entry(name, str(int(value) if isinstance(value, bool) else value))
            continue
        if name not in known:
            raise InputError(f"runtime.session_options: there is no option '{name}'. {suggest(name, known)}")
        if name in _ENUMS and value not in (members := _ENUMS[name].__members__):
            raise InputError(f"runtime.session_options.{name} cannot be '{value}'. {suggest(str(value), members)}")
        try:
            setattr(options, name, _ENUMS[name].__members__[value] if name in _ENUMS else value)
        except TypeError as error:
            expected = type(getattr(options, name)).__name__
            raise InputError(
                f"runtime.session_options.{name} cannot be {value!r}. Give a value of the type {expected}."
            ) from error
    return options
