"""Checks a plan against the transforms that there are, and against the recipe that applies it."""

import json
from dataclasses import fields, replace
from enum import EnumType

import msgspec

from ...config.plans import stated
from ...records.errors import InputError, suggest
from ...records.quantization import Kernels, Plan, Quant, Step
from .search.loop import transform_of
from .transforms import TRANSFORMS
from .transforms.base import Phase


def check_steps(steps: list[Step], settings: Quant) -> None:
    """Raises InputError for a step that is misspelled, repeated, out of order, or switched off by the settings."""
    order = list(TRANSFORMS)
    for position, step in enumerate(steps):
        _check_arguments(step)
        _check_wish(step, settings)
        for earlier in steps[:position]:
            if earlier.transform == step.transform:
                raise InputError(f"quant.plan has {step.transform} twice. Keep one step, with the tensors of both.")
            is_free = transform_of(earlier).phase == Phase.float_model  # those come first, in any order
            if not is_free and order.index(earlier.transform) > order.index(step.transform):
                raise InputError(
                    f"quant.plan has {step.transform} after {earlier.transform}. Move it up. "
                    f"Steps come in this order: {', '.join(order)}."
                )


def mismatches(plan: Plan, settings: Quant, kernels: Kernels) -> list[str]:
    """Warnings about what is not as it was when the plan was made."""
    then, now, defaults = stated(msgspec.convert(plan.settings, Quant)), stated(settings), msgspec.to_builtins(Quant())
    found = [
        f"with quant.{key}={_spelled(before)}, and this build has {_spelled(after)}"
        for key in then | now
        if (before := then.get(key, defaults[key])) != (after := now.get(key, defaults[key]))
    ]
    found += [f"for the kernels of {plan.kernels}, and this file is for {kernels}"] * (plan.kernels != kernels)
    return [
        f"The plan was made {each}. Its steps are applied unchanged, so the file may differ from that of the earlier "
        "build."
        for each in found
    ]


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _check_arguments(step: Step) -> None:
    transform, where = transform_of(step), f"quant.plan: {step.transform}"
    if step.tensors and not transform.takes_tensors:
        raise InputError(f"{where} applies to the whole model. Drop its tensors.")
    if transform.setting is None:
        if step.setting is not None:
            raise InputError(f"{where} takes no setting. Drop it.")
        return
    try:
        msgspec.convert(step.setting, transform.setting)
    except msgspec.ValidationError as error:
        problem = "needs a setting" if step.setting is None else f"cannot have the setting '{step.setting}'"
        choices = list(transform.setting.__members__) if isinstance(transform.setting, EnumType) else []
        raise InputError(
            f"{where} {problem}. {suggest(str(step.setting), choices) if choices else f'{error}.'}"
        ) from None


def _check_wish(step: Step, settings: Quant) -> None:
    wish, defaults = transform_of(step).wish, Quant()
    for key in (item.name for item in fields(Quant) if wish(settings) is False):
        if wish(replace(settings, **{key: getattr(defaults, key)})) is not False:
            raise InputError(
                f"quant.plan has the step {step.transform}, which quant.{key}={_spelled(getattr(settings, key))} "
                "switches off. Drop the step or the setting."
            )
