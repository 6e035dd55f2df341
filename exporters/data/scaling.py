"""How pixel values are scaled has to be known before a picture is used, and arrays must not contradict it."""

from dataclasses import replace

import numpy as np

from ..records.contract import Contract, Preprocessing
from ..records.errors import InputError
from .preprocessing import channel_statistics

_OVERSHOOT = 0.25  # of the range: what a sharp interpolation, or an augmentation, may add at either end
_USUAL_RANGES = ((0, 1), (-1, 1))


def require_scaling(contract: Contract, why: str) -> None:
    """Refuses a model that takes a picture, of which nobody has said how it is prepared. `why` starts the message."""
    shape = contract.inputs[0].shape
    if not contract.preprocessing and len(shape) == 4 and {shape[1], shape[3]} & {1, 3, 4}:
        raise InputError(
            f"{why}, but edgebake does not know how this model expects pixel values to be scaled. Add the preset that "
            "matches its training: input=unit (0..1), input=pixels (0..255), input=signed (-1..1), input=imagenet "
            "(ImageNet's mean and std), input=clip, input=caffe, input=yolo or input=yolox. Or set input.divisor, "
            "input.mean and input.std."
        )


def folded(contract: Contract) -> Preprocessing:
    """Returns the preprocessing of a file that applies the mean and std itself."""
    require_scaling(contract, "input.fold_normalization is set")
    if contract.preprocessing is None:
        raise InputError("input.fold_normalization needs a model that takes a picture. Drop that setting.")
    return replace(contract.preprocessing, folded=True)


def require_scaled_so(least: np.ndarray, most: np.ndarray, how: Preprocessing, origin: str) -> None:
    """`least` and `most` are the extremes of each element of the model's input, over all samples."""
    if how.divisor * max(1, *map(abs, how.mean + how.std)) > 256:  # for more than 8 bits, of which any part may be used
        return
    others = tuple(axis for axis in range(4) if how.layout[axis] != "c")
    low, high = least.min(others).astype(np.float32), most.max(others).astype(np.float32)
    mean, std = (values.ravel() for values in channel_statistics(how))
    ends = np.broadcast_arrays(-mean / std, (255 / how.divisor - mean) / std, low)[:2]
    black, white = np.minimum(*ends), np.maximum(*ends)
    spare = _OVERSHOOT * (white - black)
    is_outside = (low < black - spare).any() or (high > white + spare).any()
    # Real pictures have dark and bright pixels. These stop just where another common scaling does.
    is_confined = high.max() - low.min() > 0.5 and any(
        low.min() >= start - 1e-3 and high.max() <= stop + 1e-3 and (white - black).min() > 1.5 * (stop - start)
        for start, stop in _USUAL_RANGES
    )
    is_confined = is_confined or 0 < (high - low).max() < 0.05 * (white - black).min() > 10
    if is_outside or is_confined:
        raise InputError(
            f"The arrays of {origin} run from {low.min():.3g} to {high.max():.3g}, but with the recipe's "
            f"input.divisor, input.mean and input.std a picture runs from {black.min():.3g} to {white.max():.3g}. "
            "Arrays go to the model unchanged, so preprocess them as in training, or correct those settings."
        )
