"""The one definition of how a picture becomes a model input, and of where it lands in it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..records.contract import Preprocessing, Tensor
from ..records.errors import InputError
from .images import white_of


@dataclass(frozen=True)
class Placement:
    """The picture, resized to `width` x `height`, lies at `left`, `top` of the input. Negative where it is cropped."""

    original_width: int
    original_height: int
    width: int
    height: int
    left: int
    top: int

    @property
    def scale(self) -> np.ndarray:
        return np.array([self.width / self.original_width, self.height / self.original_height], np.float32)

    def to_original(self, points: np.ndarray) -> np.ndarray:
        """The last axis is x, y."""
        return (points - np.array([self.left, self.top], np.float32)) / self.scale


def place(height: int, width: int, how: Preprocessing) -> Placement:
    rows, columns = how.size
    if how.resize == "letterbox_top_left":
        ratio = min(rows / height, columns / width)  # sizes are rounded down, as YOLOX does
        return Placement(width, height, max(1, int(width * ratio + 1e-6)), max(1, int(height * ratio + 1e-6)), 0, 0)
    if how.resize == "letterbox":
        ratio = min(rows / height, columns / width)
        new_width, new_height = max(1, round(width * ratio)), max(1, round(height * ratio))
        return Placement(width, height, new_width, new_height, (columns - new_width) // 2, (rows - new_height) // 2)
    if how.resize == "thumbnail":
        new_height, new_width = first = _covering(height, width, min(rows, columns))
        if new_height > rows or new_width > columns:
            new_height, new_width = (
                (rows, max(1, first[1] * rows // first[0]))
                if height > width
                else (max(1, first[0] * columns // first[1]), columns)
            )
        return Placement(width, height, new_width, new_height, (columns - new_width) // 2, (rows - new_height) // 2)
    if how.resize == "crop_stretch":  # the crop's edges lie between the input's pixels, so this is rounded
        top, left, side = _central_square(height, width, how.crop_fraction)
        new_width, new_height = round(width * columns / side), round(height * rows / side)
        return Placement(width, height, new_width, new_height, -round(left * columns / side), -round(top * rows / side))
    if how.resize == "stretch":
        return Placement(width, height, columns, rows, 0, 0)
    # Sizes and offsets are rounded as in torchvision and timm, which is what classifiers were validated with.
    new_height, new_width = (int(side / how.crop_fraction + 1e-6) for side in how.size)
    if how.resize == "center_crop" and how.side_multiple:
        ratio, step = new_height / min(height, width), how.side_multiple
        new_height, new_width = (-(-round(side * ratio) // step) * step for side in (height, width))
    elif how.resize == "center_crop" and new_height == new_width:
        new_height, new_width = _covering(height, width, new_height)
    elif how.resize != "stretch_crop":
        shrink = (min if how.resize == "center_crop" else max)(height / new_height, width / new_width)
        new_height, new_width = max(1, round(height / shrink)), max(1, round(width / shrink))
    left, top = (_centred(spare, how.as_transformers) for spare in (columns - new_width, rows - new_height))
    return Placement(width, height, new_width, new_height, left, top)


def _covering(height: int, width: int, shorter_side: int) -> tuple[int, int]:
    return shorter_side * height // min(height, width), shorter_side * width // min(height, width)


def _central_square(height: int, width: int, share: float) -> tuple[int, int, int]:
    """Returns its top, its left and its side, which is this share of the picture's shorter side."""
    side = max(1, int(share * min(height, width)))
    return (height - side) // 2, (width - side) // 2, side


def _centred(spare: int, rounds_down: bool) -> int:
    if spare >= 0:
        return spare // 2
    return -(-spare // 2 if rounds_down else round(-spare / 2))


def fit(image: np.ndarray, how: Preprocessing) -> np.ndarray:
    """Resizes HxWxC pixels to the input's size. Deeper ones than uint8 become float32, ready for `how.divisor`."""
    spot, white = place(image.shape[0], image.shape[1], how), white_of(image)
    if how.resize == "crop_stretch":
        top, left, side = _central_square(image.shape[0], image.shape[1], how.crop_fraction)
        image, spot = image[top : top + side, left : left + side], Placement(side, side, how.size[1], how.size[0], 0, 0)
    is_deep, is_16_bit = image.dtype != np.uint8, image.dtype == np.uint16
    if is_deep:
        image, white = _in_units_of_divisor(image, how)
    padding = [how.pad_value * white / 255] * image.shape[2]
    if how.resize == "letterbox_crop":  # timm pads with the mean colour
        padding = [how.divisor * mean for mean in how.mean] * (image.shape[2] // len(how.mean))
    # Pillow has colour in 8 bits only, and would weigh it by a fourth channel, taking that for opacity.
    planes = [image] if image.shape[2] == 3 and not is_deep else list(image.transpose(2, 0, 1))
    fitted, scale = [], _resize_as_torch if how.as_transformers else resize
    for first, plane in enumerate(planes):
        picture = Image.fromarray(np.ascontiguousarray(plane))
        fill = padding[first] if is_deep else tuple(map(round, padding[first : first + len(picture.mode)]))
        canvas = Image.new(picture.mode, (how.size[1], how.size[0]), fill)
        if how.resize == "thumbnail":  # Donut resizes twice, which blurs more than once would
            height, width = _covering(picture.height, picture.width, min(how.size))
            picture = scale(picture, width, height, how.interpolation)
        canvas.paste(scale(picture, spot.width, spot.height, how.interpolation), (spot.left, spot.top))
        fitted.append(np.asarray(canvas))
    return np.dstack(fitted).clip(0, white) if is_16_bit else np.dstack(fitted)  # bicubic overshoots at edges


def _in_units_of_divisor(image: np.ndarray, how: Preprocessing) -> tuple[np.ndarray, int]:
    """Returns deep pixels as float32, and the value of white among them.

    A divisor of 255 stands for white at any depth. Any other divides the values that the file stores.
    """
    white, low, high = white_of(image), image.min(), image.max()
    if how.divisor == 255:
        if low < 0 or high > white:
            raise InputError(
                f"A picture has {image.dtype} values from {low:g} to {high:g}, and input.divisor=255 takes 0 for black "
                f"and {white} for white. Set input.divisor to what the stored values are divided by, such as 1."
            )
        return (image * (255 / white)).astype(np.float32), 255
    if image.dtype == np.uint16 and how.divisor * max(1, *map(abs, how.mean + how.std)) <= 256:
        raise InputError(
            f"A picture is 16-bit, and input.divisor={how.divisor:g} with this mean and std could be meant for "
            f"0..255 or for the stored values. For 0..255, set input.divisor={how.divisor * 257:g}. For the stored "
            f"values, set input.divisor={how.divisor * 1000:g}, and divide input.mean and input.std by 1000."
        )
    return image.astype(np.float32), white


def resize(picture: Image.Image, width: int, height: int, interpolation: str) -> Image.Image:
    if interpolation == "linear":
        # Bilinear without antialiasing, as OpenCV does it.
        stretch = (picture.width / width, 0, 0, 0, picture.height / height, 0)
        return picture.transform((width, height), Image.Transform.AFFINE, stretch, Image.Resampling.BILINEAR)
    if interpolation == "cubic":
        return _resize_cubic(picture, width, height)
    return picture.resize((width, height), Image.Resampling[interpolation.upper()])


def _resize_cubic(picture: Image.Image, width: int, height: int) -> Image.Image:
    """Bicubic as OpenCV and PyTorch do it: Keys' kernel with a = -0.75, and no antialiasing. Pillow's has a = -0.5."""
    values = np.asarray(picture, np.float32)
    for new in (width, height):
        values = values.swapaxes(0, 1)
        if len(values) != new:
            centres = (np.arange(new) + 0.5) * len(values) / new - 0.5
            taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
            d = np.abs(taps - centres[:, None]).astype(np.float32)
            weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, ((3.75 - 0.75 * d) * d - 6) * d + 3)
            values = np.einsum("nt,nt...->n...", weights, values[taps.clip(0, len(values) - 1)])
    values = values if picture.mode == "F" else np.rint(values).clip(0, 255).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(values))


def _resize_as_torch(picture: Image.Image, width: int, height: int, interpolation: str) -> Image.Image:
    if interpolation != "nearest":  # the width first. Pillow may choose the other order, which clips elsewhere
        return resize(resize(picture, width, picture.height, interpolation), width, height, interpolation)
    rows, columns = (
        ((np.arange(new, dtype=np.float32) + 0.5) * np.float32(old / new)).astype(int).clip(0, old - 1)
        for old, new in ((picture.height, height), (picture.width, width))
    )
    return Image.fromarray(np.asarray(picture)[rows][:, columns])


def to_input(pixels: np.ndarray, how: Preprocessing) -> np.ndarray:
    """Fitted pixels to a batch of one, as the source model takes it."""
    if how.bgr and how.channels >= 3:
        pixels = pixels[..., [2, 1, 0, *range(3, how.channels)]]
    batch = pixels[None] if how.layout == "nhwc" else pixels.transpose(2, 0, 1)[None]
    mean, std = channel_statistics(how)
    return (np.ascontiguousarray(batch).astype(np.float32) / np.float32(how.divisor) - mean) / std


def channel_statistics(how: Preprocessing) -> tuple[np.ndarray, np.ndarray]:
    """Mean and std, shaped to broadcast over the source model's input."""
    shape = (1, 1, 1, -1) if how.layout == "nhwc" else (1, -1, 1, 1)
    return np.array(how.mean, np.float32).reshape(shape), np.array(how.std, np.float32).reshape(shape)


def _may_be_lengths(tensor: Tensor) -> bool:
    return len(tensor.shape) == 1 and tensor.dtype in ("int32", "int64")


def noise(inputs: list[Tensor], seed: int) -> list[np.ndarray]:
    """Seeded inputs in the source's layout. Integers are 0 or 1, which are valid as ids and as masks.

    A single row of integers may hold the lengths of sequences, so it has no zeros.
    """
    random = np.random.default_rng(seed)
    return [
        random.standard_normal(tensor.source_shape).astype(np.float32)
        if "float" in tensor.dtype or tensor.scale
        else (random.integers(0, 2, tensor.source_shape) | _may_be_lengths(tensor)).astype(tensor.dtype)
        for tensor in inputs
    ]
