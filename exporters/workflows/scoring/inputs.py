"""The ways in which a file may take the original's inputs."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from ...config.sections import Scaling, ScoredFile
from ...data.preprocessing import channel_statistics
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract, Preprocessing, Tensor
from ...records.errors import InputError
from .ports import as_in_file, layouts, listed, paired_by_name
from .stages import Port

SCALINGS = {Scaling.pixels: "pixels from 0 to 255", Scaling.unit: "pixels from 0 to 1"}
_MOST_READINGS = 128


@dataclass(frozen=True)
class Feeding:
    """One way to give the file the original's inputs."""

    positions: tuple[int, ...]  # in the file, of each of the original's inputs
    contract: Contract  # with those inputs, and the preprocessing that they need
    scaling: Scaling

    def arrays(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """Returns the original's inputs as the file takes them, in the file's order."""
        encoded = encode_inputs(inputs, self.contract)
        return [encoded[self.positions.index(position)] for position in range(len(encoded))]

    def scaled(self, scaling: Scaling, source: Contract) -> "Feeding":
        how = source.preprocessing and _taking(source.preprocessing, scaling)
        return Feeding(self.positions, replace(self.contract, preprocessing=how), scaling)


def feedings(source: Contract, ports: list[Port], stated: ScoredFile, pictures: list[np.ndarray]) -> list[Feeding]:
    """Returns each order and layout that names and shapes allow, the plainest first.

    `pictures` are some samples' first inputs. A quantized input's range shows how they have to be scaled.
    """
    tensors = source.inputs
    if stated.scaling not in (None, Scaling.original) and not source.preprocessing:
        raise InputError("verify.file.scaling is for a model that takes pictures, and says how with input.*. Drop it.")
    if len(ports) != len(tensors):
        raise _misfit(source, ports)
    named = paired_by_name(tensors, ports, stated.inputs, "verify.file.inputs")
    choices = [
        [
            (at, as_in_file(tensor, port, axes))
            for at, port in enumerate(ports)
            if (at == named[position] if position in named else at not in named.values())
            for axes in layouts(tensor, port.tensor.shape, stated.transposed)
            if _has_shape(tensor, port, axes)
        ]
        for position, tensor in enumerate(tensors)
    ]
    ways: list[tuple[tuple[int, Tensor], ...]] = [()]
    for own in choices:
        grown = ((*way, choice) for way in ways for choice in own if all(choice[0] != taken for taken, _ in way))
        if len(ways := list(itertools.islice(grown, _MOST_READINGS + 1))) > _MOST_READINGS:
            raise InputError(f"The file's inputs could be paired in too many ways. {pairing_remedy(source, ports)}")
    if not ways:
        raise _misfit(source, ports)
    found = []
    for way in ways:
        positions, inputs = tuple(at for at, _ in way), [replace(tensor) for _, tensor in way]
        scaling = stated.scaling or _declared_scaling(source, inputs[0], pictures)
        for position, (tensor, original) in enumerate(zip(inputs, tensors, strict=True)):
            if "float" in original.dtype and "float" not in tensor.dtype and not tensor.scale:
                if position or scaling != Scaling.pixels or tensor.dtype not in ("uint8", "int8"):
                    raise InputError(
                        f"The file takes {original.name} as {tensor.dtype}, and does not say what those integers stand "
                        "for. If they are pixels, evaluate on pictures, and say with input.* how the original takes "
                        "them. Otherwise export the file with a float or a quantized input."
                    )
                tensor.scale, tensor.zero_point = 1.0, int(np.iinfo(tensor.dtype).min)
        found.append(Feeding(positions, replace(source, inputs=inputs), scaling).scaled(scaling, source))
    return found


def other_scalings(feeding: Feeding, source: Contract) -> list[Feeding]:
    """Returns the scalings that a float picture input may have instead, since it does not say what it takes."""
    if not (how := source.preprocessing) or "float" not in feeding.contract.inputs[0].dtype:
        return []
    return [feeding.scaled(scaling, source) for scaling in SCALINGS if not _is_as_original(how, scaling)]


def pairing_remedy(source: Contract, ports: list[Port]) -> str:
    return (
        "Say which is which with verify.file.inputs={ORIGINAL:FILE}, and whether axes of equal size have changed "
        f"places with verify.file.transposed. The original takes {listed(source.inputs)}, and the file {listed(ports)}."
    )


def _has_shape(tensor: Tensor, port: Port, axes: tuple[int, ...]) -> bool:
    """Inputs are only transposed, and never reshaped."""
    shape = port.tensor.shape
    return len(axes) == len(tensor.shape) and all(n in (-1, tensor.shape[a]) for a, n in zip(axes, shape, strict=True))


def _misfit(source: Contract, ports: list[Port]) -> InputError:
    return InputError(
        f"The file takes {listed(ports)}, and the recipe's model takes {listed(source.inputs)}. Give the model the "
        "file's sizes with input.size or model.input_shapes, or export the file again."
    )


def _declared_scaling(source: Contract, tensor: Tensor, pictures: list[np.ndarray]) -> Scaling:
    """Bare bytes are pixels. A quantized input takes the scaling whose values fill the range that it declares."""
    how = source.preprocessing
    if not how or "float" in tensor.dtype or "float" not in source.inputs[0].dtype:
        return Scaling.original
    if not tensor.scale:
        return Scaling.pixels
    limits, (mean, std) = np.iinfo(tensor.dtype), channel_statistics(how)
    low, high = ((end - (tensor.zero_point or 0)) * tensor.scale for end in (limits.min, limits.max))
    values = {Scaling.original: np.concatenate(pictures)}
    values[Scaling.pixels] = (values[Scaling.original] * std + mean) * how.divisor
    values[Scaling.unit] = values[Scaling.pixels] / 255

    def misfit(scaling: Scaling) -> float:
        least, most = min(float(values[scaling].min()), 0), max(float(values[scaling].max()), 0)
        # A symmetric range has half of its steps to spare.
        starts = [low, 0] if math.isclose(-low, high, rel_tol=0.02) and not least else [low]
        return min(abs(start - least) + abs(high - most) for start in starts) / max(high - low, most - least)

    nearest = min(SCALINGS, key=misfit)
    is_other = misfit(nearest) < min(misfit(Scaling.original) / 2, 0.25) and not _is_as_original(how, nearest)
    return nearest if is_other else Scaling.original


def _is_as_original(how: Preprocessing, scaling: Scaling) -> bool:
    divisor = 1 if scaling == Scaling.pixels else 255
    return not any(how.mean) and all(math.isclose(how.divisor * std, divisor, rel_tol=1e-6) for std in how.std)


def _taking(how: Preprocessing, scaling: Scaling) -> Preprocessing:
    """Returns the preprocessing of a file that does the rest of the original's scaling itself."""
    if scaling == Scaling.original:
        return how
    factor = how.divisor / (divisor := 1.0 if scaling == Scaling.pixels else 255.0)
    mean, std = ([value * factor for value in side] for side in (how.mean, how.std))
    return replace(how, divisor=divisor, mean=mean, std=std, folded=True)
