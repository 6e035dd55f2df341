"""From composed values to a recipe. OmegaConf and msgspec do the checking, and this words what they find."""

import re
from dataclasses import asdict, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from omegaconf import OmegaConf, errors

from ..records.errors import InputError, suggest
from ..records.escaping import escaped
from ..records.files import plain
from .fields import MISSING
from .interpolation import each_text, merged
from .plans import read_plan
from .plugins import find, plugins
from .schema import Recipe, keys, path_field, schema

_TYPES = {"Integer": "a whole number", "Float": "a number", "bool": "true or false"}
_EXAMPLES = {  # for the lists and mappings whose form is hard to guess
    "input.size": "[224,224]",
    "model.input_shapes": "[[1,3,224,224]]",
    "model.state": "{INPUT:OUTPUT}",
    "model.roles": "{OUTPUT:logits}",
    "onnx.dynamic_axes": "{INPUT:{0:batch}}",
    "tflite.dynamic_axes": "{INPUT:{0:batch}}",
    "quant.rules": "[{op:ADD,precision:float32}]",
    "gate.min": "{top1:0.75}",
    "gate.max": "{latency_ms:20}",
}


class WrongKeys(InputError):
    """A key is unknown or missing."""


def from_values(values: dict[str, Any]) -> Recipe:
    source = values["model"].get("kind") if isinstance(values.get("model"), dict) else None
    kind = schema(source if source in [*plugins("source")] else None)
    given = values | {"model": {}} if kind is schema(None) else values
    recipe = _as_given(given, kind) or _coerced(given, kind, source)
    if recipe.quant.plan:  # its settings take the place of the defaults
        settings = each_text(read_plan(Path(recipe.quant.plan)).settings, escaped)  # a plan is data
        given = given | {"quant": settings | given["quant"]}
        recipe = _as_given(given, kind) or _coerced(given, kind, source)
    find("consumer", recipe.consumer)
    return recipe


def _as_given(given: dict[str, Any], kind: type[Recipe]) -> Recipe | None:
    """If every key is known and every value has its type already. That takes a hundredth of OmegaConf's time."""
    try:
        # Twice: a default that msgspec fills in stays out of the instance, and so out of its JSON.
        recipe = msgspec.convert(asdict(msgspec.convert(merged(plain(kind()), given), kind)), kind)
    except msgspec.ValidationError:
        return None
    values = plain(recipe)
    return recipe if _has_keys_of(values, given) and not any(mark in str(values) for mark in (MISSING, "${")) else None


def _has_keys_of(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and _has_keys_of(whole[key], part[key]) for key in part)
    return not isinstance(part, list) or all(map(_has_keys_of, whole, part))


def _coerced(given: dict[str, Any], kind: type[Recipe], source: str | None) -> Recipe:
    try:
        checked = OmegaConf.merge(OmegaConf.structured(kind), given)
        resolved = OmegaConf.to_container(checked, resolve=True, throw_on_missing=True, enum_to_str=True)
        return msgspec.convert(resolved, kind)
    except errors.OmegaConfBaseException as error:
        is_key = isinstance(error, errors.MissingMandatoryValue | errors.ConfigKeyError)
        raise (WrongKeys if is_key else InputError)(_refusal(error, kind, source, given)) from error
    except msgspec.ValidationError as error:
        problem, key = _located(error)
        if bound := re.fullmatch(r"Expected `\w+` ([<>]=?) (.*?)(\.0)?", problem):
            value = OmegaConf.select(checked, key, default="that")
            limit = {">=": "at least", "<=": "at most", ">": "above", "<": "below"}[bound[1]]
            hint = " Write a percentage as a fraction, such as 0.98." * ((limit, bound[2]) == ("at most", "1"))
            raise InputError(f"{key} cannot be {value}. It must be {limit} {bound[2]}.{hint}") from error
        raise InputError(f"{key}{'.' if ' is empty' in problem else ': '}{problem}.".lstrip(".: ")) from error


def _located(error: msgspec.ValidationError) -> tuple[str, str]:
    problem, _, place = str(error).partition(" - at `$.")
    return problem, place.rstrip("`").replace("[...]", ".NAME")


def _refusal(error: errors.OmegaConfBaseException, kind: type, source: str | None, given: object) -> str:
    key, problem = error.full_key or "The recipe", str(error).splitlines()[0]
    if isinstance(error, errors.MissingMandatoryValue):
        if key != "model.kind":
            value = "PATH" if path_field(key) else key.rpartition(".")[2].upper()
            return f"model={source} needs {key}. Add {key}={value}."
        return (
            f"No model is chosen. Add model=KIND, where KIND is one of {', '.join(plugins('source'))}, as in "
            "`model=onnx model.path=net.onnx`. In a YAML recipe, set model.kind. To see an example first, run "
            "`edgebake build recipe=demo`."
        )
    if isinstance(error, errors.ConfigKeyError):
        siblings = [item.name for item in fields(error.object_type or kind)]
        return _of_other_sources(key, source, siblings) or _unknown_key(key, siblings, kind, given)
    try:
        msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as other:  # it knows where a list or a section has gone wrong, and OmegaConf may not
        shape, place = _located(other)
        if shape.startswith(("Expected `array", "Expected `object")):
            return _wrong_form(place, shape.startswith("Expected `array"), error.value, kind)
        key = place if place.endswith(key) else key
    if choices := re.fullmatch(r"Invalid value '(.*)', expected one of \[(.*)\]", problem):
        return f"{key} cannot be '{choices[1]}'. Choose from: {choices[2]}."
    if wrong := re.match(r"Value '(.*?)' .*(?:converted to|not a valid) (Integer|Float|bool)", problem):
        return f"{key} cannot be '{wrong[1]}'. It takes {_TYPES[wrong[2]]}."
    return f"{key} is not valid: {problem}."


def _wrong_form(place: str, is_list: bool, value: object, kind: type) -> str:
    """Returns the message for a plain value that stands in the place of a list, a mapping or a section."""
    whole = re.sub(r"(\[\d+\]|\.NAME)+$", "", place)
    if example := _EXAMPLES.get(whole):
        quoting = ", in quotes so that your shell leaves the braces alone" * ("{" in example)
        return f"{whole} has the wrong form. Write it as in {whole}={example}{quoting}."
    if is_list:
        return f"{place} takes a list. Write it as {place}=[{value or 'VALUE'}]."
    if names := [name for name, _ in keys(kind) if name.rpartition(".")[0] == place]:
        return f"{place} is a section of keys, and takes no value itself. Set one of: {', '.join(names)}."
    return f"{place} takes a mapping. Set each entry as {place}.NAME=VALUE."


def _of_other_sources(key: str, source: str | None, siblings: list[str]) -> str | None:
    """Returns the message for a key under `model` that only other kinds of model have."""
    if not (owners := [name for name in plugins("source") if key in dict(keys(schema(name)))]):
        return None
    remedy = f"The keys under model are then {', '.join(sorted(siblings))}."
    if key in ("model.inputs", "model.outputs"):  # messages about an op that does not convert advise these
        remedy = "To cut this model, build it with targets=[onnx], and then build that model.onnx with model=onnx."
    elif key == "model.input_shapes":
        remedy = "To set the size of its pictures, write input.size=[H,W]."
    elif key in ("model.path", "model.weights") and (own := {"path", "weights"}.intersection(siblings)):
        remedy = f"Give the file as model.{own.pop()}."
    return f"model={source} has no key '{key}', which is for model={', '.join(owners)}. {remedy}"


def _unknown_key(key: str, siblings: list[str], kind: type, given: Any) -> str:
    prefix, dot, name = key.rpartition(".")
    rest, value = "", given.get(key)
    while isinstance(value, dict) and len(value) == 1:
        ((inner, value),) = value.items()
        rest += f".{inner}"
    if close := get_close_matches(name, siblings, n=1):
        remedy = f"Did you mean '{prefix}{dot}{close[0]}{rest}'?"
    elif close := [other for other, _ in keys(kind) if other.endswith(f".{name}") and "*" not in other]:
        remedy = f"Did you mean {' or '.join(map(repr, close))}?"
    else:
        remedy = f"{suggest(name, siblings)} `edgebake build --help` describes every key."
    return f"There is no key '{key}{rest}'. {remedy}"
