"""What each input and output is, in words."""

from collections.abc import Iterator

from ...records.contract import TOKENIZER, Audio, Contract, Group, Preprocessing, Resize, Role, Tensor

_FITS = {
    Resize.stretch: "stretched to {size}",
    Resize.letterbox: "scaled to fit {size}, centred, and padded with {pad}",
    Resize.letterbox_top_left: "scaled to fit {size}, at the top left, and padded with {pad}",
    Resize.center_crop: "scaled to cover {larger}, and cropped to {size} in the centre",
    Resize.stretch_crop: "stretched to {larger}, and cropped to {size} in the centre",
    Resize.letterbox_crop: "scaled to fit {larger}, and cropped, or padded with the mean colour, to {size}",
    Resize.crop_stretch: "cropped to a central square with {share:.4g} of its shorter side, and stretched to {size}",
    Resize.thumbnail: "scaled until its shorter side is that of {size}, shrunk to fit, centred, and padded with {pad}",
}
_CANDIDATE = "for each candidate: its box's centre x, centre y, width and height"
_OBJECTNESS = f"A row {_CANDIDATE}, its objectness, and a score for each class. Multiply those two."
# By decoder, its outputs in order.
_OUTPUTS = {
    "yolov5": [_OBJECTNESS],
    "yolox": [_OBJECTNESS],
    "yolov8": [f"A column {_CANDIDATE}, and a score for each class."],
    "queries": [
        "Each query's logit for each class.",
        "Each query's box: centre x, centre y, width and height, in 0..1.",
    ],
    "ranked_queries": [
        "A row for each object: centre x, centre y, width and height in 0..1, its score, and its class."
    ],
    "anchors": [
        "Each anchor's box, as offsets from it.",
        "Each anchor's logit for each class.",
        "Its centredness logit.",
    ],
    "suppressed": [
        "Each object's box: top, left, bottom and right, in 0..1.",
        "Each object's class.",
        "Each object's score.",
        "How many of those rows are used.",
    ],
}
_RAW_MAPS = {
    "boxes": "the distances from its centre to the box's left, top, right and bottom, in cells",
    "scores": "a logit for each class",
    "keypoints": "each keypoint's x and y, as offsets from the cell",
    "visibility": "each keypoint's visibility, as a logit",
    "angles": "the box's angle, not yet decoded",
    "mask_coefficients": "the weights of the prototypes that make its mask",
}
_PROTOTYPES = "Mask prototypes. An object's mask is where their sum, weighted by its coefficients, is above 0."
_TOKENS = {"input_ids": "ids", "attention_mask": "attention mask", "token_type_ids": "type ids"}
_KINDS = {"coordinates": "coordinates", "probability": "from 0 to 1", "index": "whole numbers"}


def described_tensors(contract: Contract, file: str) -> Iterator[tuple[str, str, Tensor, str]]:
    """Each tensor's file, side and meaning. With a front or a tail, the files come in the order that they run in."""
    chain = [(piece.file or file, piece) for piece in (contract.front, contract.body, contract.tail) if piece]
    ends = {("input", t.name): describe_input(t, contract) + _open_axes(t, contract) for t in contract.inputs}
    ends |= {("output", t.name): describe_output(t, contract) for t in contract.outputs}
    for name, own in [(name, contract.of(piece)) for name, piece in chain] or [(file, contract)]:
        for side, tensors in (("input", own.inputs), ("output", own.outputs)):
            for tensor in tensors:
                others = [
                    f for f, p in chain if tensor.name in [t.name for t in (p.outputs if side == "input" else p.inputs)]
                ]
                passed = f"Pass it {'from' if side == 'input' else 'to'} {' and '.join(others)}, just as it is."
                yield name, side, tensor, ends.get((side, tensor.name), passed)


def describe_input(tensor: Tensor, contract: Contract) -> str:
    if source := contract.state.get(tensor.name):
        return f"State: zeros at the first step, and then the last step's {source}."
    if contract.preprocessing and tensor is contract.inputs[0]:
        return describe_picture(contract.preprocessing)
    if contract.audio and tensor is contract.inputs[0]:
        return describe_sound(contract.audio)
    if contract.audio and tensor.name == contract.audio.rate_input:
        return f"The sample rate: {contract.audio.sample_rate}."
    if contract.text:
        prefix = f" Put {contract.text.prefix!r} before the text." * bool(contract.text.prefix)
        return (
            f"The {_TOKENS[tensor.name]} that {TOKENIZER} gives for the text. It cuts and pads to this length.{prefix}"
        )
    return f"The source model's input of this name{_axes(tensor)}."


def _open_axes(tensor: Tensor, contract: Contract) -> str:
    names = contract.dynamic_axes.get(tensor.name, {})
    order = tensor.permutation or range(len(tensor.shape))
    shape = ", ".join(str(names.get(str(axis), size)) for axis, size in zip(order, tensor.shape, strict=True))
    return f" It can be resized: [{shape}]." * bool(names)


def describe_output(tensor: Tensor, contract: Contract) -> str:
    decoder, position = contract.decoder or {}, contract.outputs.index(tensor)
    if fed := [name for name, source in contract.state.items() if source == tensor.name]:
        return f"State: pass it as {fed[0]} at the next step."
    if decoder.get("name") == "yolo":
        return (
            _PROTOTYPES if position and tensor is contract.outputs[-1] and decoder["masks"] else _yolo(tensor, contract)
        )
    if contract.restore and position >= len(contract.source_outputs):
        return "How many rows of the other outputs are used." if "axes" in contract.restore else "From a head patch."
    if decoder.get("name") in ("classify", "semantic") and position == 0:
        where = " at each pixel" * (decoder["name"] == "semantic")
        scores = contract.source_outputs[0]
        if scores.role == Role.classes:
            return f"The number of the class{where}."
        value = "probability" if decoder.get("probabilities") else "logit"
        if scores.role and scores.channel_axis is None:
            return f"The {value} of yes, which is class 1{where and ',' + where}."
        guess = " That these are classes is a guess." * contract.task_is_guess
        order = ", in the order of labels.txt" * bool(contract.labels)
        each = " Several classes may hold, so each has a sigmoid of its own." * bool(decoder.get("sigmoid"))
        return f"A {value} for each class{where}{order}.{each}{guess}"
    if known := _OUTPUTS.get(decoder.get("name", ""), [])[position : position + 1]:
        strides = ", ".join(map(str, decoder.get("grid_strides", [])))
        in_cells = f" A centre is an offset from its cell and a size is a logarithm, in strides of {strides}."
        return known[0] + in_cells * bool(strides)
    parts = "; ".join(f"{_channels(group)}: {_KINDS.get(group.kind, 'values')}" for group in tensor.groups)
    return f"The source model's output of this name{_axes(tensor)}." + f" Channels {parts}." * bool(parts)


def describe_sound(audio: Audio) -> str:
    order = "last" if audio.channels_last else "first"
    channels = "in mono" if audio.channel_count == 1 else f"with its {audio.channel_count} channels {order}"
    scale = "-32768 to 32767" if audio.as_int16 else "-1 to 1"
    return (
        f"{audio.length} frames of the sound at {audio.sample_rate} Hz, {channels}, with values from {scale}. Each "
        f"window starts {audio.hop} frames after the last."
    )


def describe_picture(how: Preprocessing) -> str:
    size, larger = (
        f"{int(how.size[1] / share + 1e-6)} x {int(how.size[0] / share + 1e-6)}" for share in (1, how.crop_fraction)
    )
    fitted = _FITS[how.resize].format(
        size=f"{size} (width x height)", larger=larger, pad=how.pad_value, share=how.crop_fraction
    )
    colours = "grey" if how.channels == 1 else ("BGR" if how.bgr else "RGB") + "A" * (how.channels == 4)
    value = "pixel" if how.divisor == 1 else f"pixel / {how.divisor:g}"
    if not how.folded and (any(how.mean) or set(how.std) != {1}):
        mean, std = (f"[{', '.join(f'{number:.5g}' for number in numbers)}]" for numbers in (how.mean, how.std))
        value = f"({value} - {mean}) / {std}"
    return f"The picture in {colours}, {fitted}. Each value is {value}, for pixels from 0 to 255."


def _yolo(tensor: Tensor, contract: Contract) -> str:
    head = contract.decoder or {}
    if (contract.restore or {}).get("name") == "yolo":
        quantity, _, stride = tensor.name.rpartition("_") if tensor.name[-1].isdigit() else (tensor.name, "", "")
        cells = f"of {stride} x {stride} pixels" if stride else "of every stride"
        bins = f". Each is the expectation of a softmax over {head['bins']} bins" * (
            quantity == "boxes" and head["bins"] > 1
        )
        return f"For each cell {cells}, {_RAW_MAPS[quantity]}{bins}."
    unit = "0..1 of the input's size" if contract.coordinates == "normalized" else "the input's pixels"
    corners = head["top_k"] and contract.task != "obb"
    box = "left, top, right and bottom" if corners else "centre x, centre y, width and height"
    parts = [f"its box's {box}", "its score; its class" if head["top_k"] else "a score for each class"]
    if head["keypoints"]:
        parts.append(f"x, y{' and visibility' * (head['keypoints'][1] == 3)} of {head['keypoints'][0]} keypoints")
    parts += [f"{head['masks']} mask coefficients"] * bool(head["masks"]) + ["its angle"] * (contract.task == "obb")
    start = "A row for each object, best first" if head["top_k"] else "A column for each candidate, before suppression"
    return f"{start}: {'; '.join(parts)}. Coordinates are in {unit}."


def _axes(tensor: Tensor) -> str:
    return f", with its axes in the order {tensor.permutation}" if tensor.permutation else ""


def _channels(group: Group) -> str:
    spans = (f"{start} to {stop - 1}" + f" in steps of {step}" * (step > 1) for start, stop, step in group.ranges)
    return ", ".join(spans)
