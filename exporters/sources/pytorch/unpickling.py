"""Reads PyTorch checkpoints without running the code that a pickle may name."""

import argparse
import collections
import contextlib
import pathlib
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from ...records.errors import InputError

_RECONSTRUCT, _SCALAR = np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]
# Plain data that trainers store beside the weights.
_DATA: dict[str, object] = {
    "argparse.Namespace": argparse.Namespace,
    "collections.defaultdict": collections.defaultdict,
    "builtins.dict": dict,
    "builtins.list": list,
    "builtins.int": int,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    **{f"{package}.PosixPath": pathlib.PurePosixPath for package in ("pathlib", "pathlib._local")},
    **{f"{package}.WindowsPath": pathlib.PureWindowsPath for package in ("pathlib", "pathlib._local")},
    **{f"numpy.{core}.multiarray._reconstruct": _RECONSTRUCT for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _SCALAR for core in ("core", "_core")},
    **{
        f"{module}.AttributeDict": dict
        for module in (
            "lightning.fabric.utilities.data",
            "lightning_fabric.utilities.data",
            "pytorch_lightning.utilities.parsing",
        )
    },
}
_DTYPES = [type(np.dtype(code)) for code in "?bhilBHILefd"]


class _Placeholder:
    """Takes the place of any class or function, and does nothing with what the pickle gives it."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def read_weights_checkpoint(path: Path, allow_pickle: bool) -> Any:
    """Beside the weights, Lightning stores a module's arguments, whatever they are, and Hydra's users their config."""
    try:
        return read_checkpoint(path, allow_pickle)
    except InputError:
        names = [] if allow_pickle else named_classes(path)
        with contextlib.suppress(InputError):
            content = read_checkpoint(path, False, lambda _: _Placeholder) if names else None
            is_config = all(name in _DATA or name.startswith(("omegaconf.", "typing.")) for name in names)
            if isinstance(content, dict) and (is_config or "pytorch-lightning_version" in content):
                return content
        raise


def named_classes(path: Path) -> list[str]:
    """What its pickle refers to, found without loading it. None for a damaged file, which reading it then reports."""
    try:
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:
        return []


def read_checkpoint(path: Path, allow_pickle: bool, allow: Callable[[str], Any] = lambda name: None) -> Any:
    """`allow` gives the object for a further name that this kind of checkpoint needs, or None."""
    try:
        if allow_pickle:
            return torch.load(path, map_location="cpu", weights_only=False)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else _DATA
        allowed = {name: _DATA.get(name) or allow(name) for name in sorted(named)}
        if refused := [name for name, value in allowed.items() if value is None]:
            raise InputError(_refusal(path, ", ".join(refused)))
        with contextlib.ExitStack() as guards:
            guards.enter_context(torch.serialization.safe_globals([*((v, k) for k, v in allowed.items()), *_DTYPES]))
            # An honest pickle restores modules from their state. Calling a constructor could run anything.
            for value in allowed.values():
                if isinstance(value, type) and issubclass(value, torch.nn.Module):
                    guards.enter_context(mock.patch.object(value, "__init__", _no_constructors))
            return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).rpartition("WeightsUnpickler error:")[2].split()).split(". ")[0][:200]
        reason = reason.partition(" Check the documentation")[0]
        if isinstance(error, pickle.UnpicklingError) and "operand" not in reason and not allow_pickle:
            raise InputError(_refusal(path, f"an object that is not plain data ({reason})")) from error
        raise InputError(
            f"{path} is not a readable PyTorch checkpoint ({reason}). Check that it is the right file, or save or "
            "download it again."
        ) from error


def _no_constructors(module: Any, *args: Any, **kwargs: Any) -> None:
    raise pickle.UnpicklingError(f"a call of {type(module).__name__}")


def _refusal(path: Path, what: str) -> str:
    return (
        f"Loading {path} would run pickled code: it refers to {what}. Save only the state dict, "
        "or, if you trust the file, set model.allow_pickle=true."
    )
