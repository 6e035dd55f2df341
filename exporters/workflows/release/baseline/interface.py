"""Compares what a program that feeds a file and reads its outputs relies on."""

import math

from ....records.contract import Contract, Tensor
from ....records.files import plain

_MEANING = ("task", "preprocessing", "labels", "head", "coordinates", "restore", "decoder", "state")
_FORM = ("name", "node", "shape", "dtype", "layout", "permutation")
_SCALES = ("scale", "zero_point")
_SAME_SCALE = 1e-5  # another processor's float rounding moves a scale by less, and no 8-bit value by 1% of a step


def interface_changes(old: Contract, new: Contract) -> tuple[list[str], list[str]]:
    """Returns a sentence for each change: first those of form and meaning, then those of scales and zero points."""
    before, now = plain(old), plain(new)
    if not new.preprocessing:  # it was built from arrays, which says nothing against the baseline's
        before["preprocessing"] = None
    elif old.preprocessing:  # how a resize rounds changes nothing for the program that feeds the file
        before["preprocessing"]["as_transformers"] = new.preprocessing.as_transformers
    forms, scales = [change for key in _MEANING for change in _differences(key, before[key], now[key])], []
    for key in ("text", "audio"):  # a build from arrays has neither
        forms += _differences(key, before[key], now[key]) if before[key] and now[key] else []
    for name in ("front", "tail"):
        if bool(before[name]) != bool(now[name]):
            forms.append(f"It {'now has a' if now[name] else 'no longer has a'} {name} beside it.")
    for name, axes in old.dynamic_axes.items():  # to open an axis takes nothing from a caller
        forms += [f"{name} axis {axis}: open -> fixed." for axis in axes if axis not in new.dynamic_axes.get(name, {})]
    sides = [(old.inputs, new.inputs, "inputs"), (old.outputs, new.outputs, "outputs")]
    if old.body and new.body:  # the device runs this file, whatever the pieces around it make of that
        sides += [(old.body.inputs, new.body.inputs, "inputs"), (old.body.outputs, new.body.outputs, "outputs")]
    for tensors, others, side in sides:
        if len(tensors) != len(others):
            forms.append(f"The number of {side}: {len(tensors)} -> {len(others)}.")
            continue
        for was, tensor in zip(tensors, others, strict=True):
            forms += _tensor_differences(was, tensor, _FORM)
            scales += _tensor_differences(was, tensor, _SCALES)
    return list(dict.fromkeys(forms)), list(dict.fromkeys(scales))


def output_pins(old: Contract, new: Contract) -> str | None:
    """Returns the overrides that keep the scales of the baseline's outputs, or None if those are unchanged."""
    before, now = (contract.of(contract.body).outputs for contract in (old, new))
    scaled = [(was, tensor) for was, tensor in zip(before, now, strict=False) if was.scale and tensor.scale]
    if not any(_tensor_differences(was, tensor, _SCALES) for was, tensor in scaled):
        return None
    if len(now) == 1:
        return " ".join(f"quant.output_{key}={getattr(before[0], key)!r}" for key in _SCALES)
    maps = {key: ",".join(f"{was.name}:{getattr(was, key)!r}" for was, _ in scaled) for key in _SCALES}
    return " ".join(f"'quant.output_{key}={{{values}}}'" for key, values in maps.items())


def _tensor_differences(old: Tensor, new: Tensor, keys: tuple[str, ...]) -> list[str]:
    return [text for key in keys for text in _differences(f"{old.name} {key}", getattr(old, key), getattr(new, key))]


def _differences(key: str, old: object, new: object) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [c for name in old | new for c in _differences(f"{key}.{name}", old.get(name), new.get(name))]
    if key == "labels" and isinstance(old, list) and isinstance(new, list) and old != new:
        index = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
        return [f"The labels differ from class {index} on."]
    if key.endswith(" scale") and isinstance(old, float) and isinstance(new, float):
        return [f"{key}: {old:.6g} -> {new:.6g}."] * (not math.isclose(old, new, rel_tol=_SAME_SCALE))
    return [f"{key}: {old!s:.80} -> {new!s:.80}."] * (old != new)
