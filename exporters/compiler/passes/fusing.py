"""Rules that take the ops around a layer into its weights, its bias and its fused activation."""

import math
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.dims import is_fixed_at, is_same_shape
from ..ir.op import Activation, Op
from ..ir.values import Range, Value
from .peephole import Editor, rule

Affine = tuple[np.ndarray, np.ndarray]  # a gain and a shift, which have one shape
_ACTIVATIONS = {clip.bounds: activation for activation, clip in ops.CLIPS.items()}
_CAN_FUSE = ops.Layer, ops.Arithmetic, ops.Pool2D
_LARGEST_SHIFT = 16  # added after the products, a larger one could cancel most digits of their sum


@rule(ops.BatchMatMul)
def product_as_dense(editor: Editor, op: ops.BatchMatMul) -> Value | None:
    """Writes a product with one constant matrix as a dense layer, which has a bias and per-channel scales.

    Before: x, constant [8, 4] ─ BATCH_MATMUL
    After:  x, constant [4, 8] ─ FULLY_CONNECTED
    """
    if (
        op.adj_x
        or not op.y.is_constant
        or op.y.dtype != "float32"
        or op.y.rank > op.x.rank
        or set(op.y.shape[:-2]) - {1}
    ):
        return None
    matrix = op.y.constant.reshape(op.y.shape[-2:])
    weights = editor.constant(np.ascontiguousarray(matrix if op.adj_y else matrix.T), "float32")
    return editor.add(ops.FullyConnected([op.x, weights], keep_num_dims=op.x.rank > 2))


@rule(ops.FullyConnected, ops.Reshape)
def fuse_reshape_into_dense(editor: Editor, op: Op) -> Value | None:
    """Lets a dense layer flatten its input to rows, and restore the axes, by itself.

    Before: x [1, 5, 8] ─ RESHAPE [5, 8] ─ FULLY_CONNECTED ─ RESHAPE [1, 5, 4]
    After:  x ─ FULLY_CONNECTED keep_num_dims
    """
    if isinstance(op, ops.FullyConnected):
        before = editor.writer(op.x, ops.Reshape)
        if before and op.result.rank == 2 <= before.x.rank and is_same_shape(before.x.dims[-1:], op.weights.dims[1:]):
            return editor.rebuild(replace(op, inputs=[before.x, *op.inputs[1:]], keep_num_dims=False), op.result)
    elif dense := editor.private_writer(op.x, ops.FullyConnected):
        (width, depth), rows = dense.weights.dims, op.result.dims[:-1]
        if not rows or not is_same_shape(op.result.dims, (*rows, width)):
            return None
        if not is_same_shape((x := dense.x).dims, (*rows, depth)):
            if not editor.private_writer(x, ops.Reshape) or not op.result.has_fixed_shape:
                return None
            x = editor.reshape(x, (*rows, depth))  # it merges with the RESHAPE before it
        return editor.rebuild(replace(dense, inputs=[x, *dense.inputs[1:]], keep_num_dims=len(rows) > 1), op.result)
    return None


@rule(ops.Arithmetic, exact=False)
def fold_into_previous_layer(editor: Editor, op: ops.Arithmetic) -> Value | None:
    """Folds a constant gain or shift of each channel, such as a batch normalization's, into the layer before it.

    Before: x ─ CONV_2D ─ MUL(gains) ─ ADD(shifts)
    After:  x ─ CONV_2D
    """
    layer, affine = editor.private_writer(op.x, ops.Layer), _as_affine(op)
    if not layer or not affine or layer.activation or affine[0].ndim > 1 or not _has_float_constants(layer):
        return None
    gain, shift = affine
    along_outputs = gain.reshape([-1 if axis == layer.output_axis else 1 for axis in range(layer.weights.rank)])
    if inputs := _reweighted(editor, layer, along_outputs, _bias_of(layer) * gain + shift):
        return editor.rebuild(replace(layer, inputs=inputs, activation=op.activation), op.result)
    return None


@rule(ops.Arithmetic, exact=False)
def fold_into_next_layers(editor: Editor, op: ops.Arithmetic) -> Value | None:
    """Folds a scalar gain or shift, or those of a layer normalization, into the layers that are its only readers.

    Other gains of single channels stay, since they may be what brings features to one range that INT8 can hold.

    Before: x ─ MUL(1/6) ─ CONV_2D      normalized ─ MUL(gains) ─ ADD(shifts) ─ FULLY_CONNECTED
    After:  x ─ CONV_2D                 normalized ─ FULLY_CONNECTED
    """
    if op.activation or not (affine := _as_affine(op)) or np.abs(affine[1]).max() > _LARGEST_SHIFT:
        return None
    (gain, shift), edits = affine, []
    if gain.ndim and (gain.ndim > 1 or not _is_normalized(editor, op.x)):
        return None
    for layer in editor.readers(op.result):
        if not isinstance(layer, ops.Layer) or not _has_float_constants(layer) or (shift.any() and _is_padded(layer)):
            return None
        if gain.ndim and not (isinstance(layer, ops.FullyConnected) and layer.weights.shape[1] == gain.size):
            return None
        shifted = np.moveaxis(layer.weights.constant * shift, layer.output_axis, 0)
        bias = _bias_of(layer) + shifted.reshape(len(shifted), -1).sum(1, dtype=np.float64)
        edits.append((layer, _reweighted(editor, layer, gain, bias)))
    if not all(inputs for _, inputs in edits):
        return None
    for layer, inputs in edits:
        editor.rewire(layer, inputs)
    return op.x


@rule(ops.Clip, ops.Extremum)
def fuse_clip(editor: Editor, op: Op) -> Value | None:
    """Joins clamps into RELU, RELU6 or RELU_N1_TO_1, and makes that the activation of the op before.

    Before: x ─ ADD ─ MAXIMUM(0) ─ MINIMUM(6)
    After:  x ─ ADD with RELU6
    """
    if not (bounds := clip_bounds(op)) or _saturates(editor, op):
        return None
    before = editor.private_writer(op.x, Op)
    if before and (earlier := _activation_bounds(before) or clip_bounds(before)):
        activation = _ACTIVATIONS.get((max(bounds[0], earlier[0]), min(bounds[1], earlier[1])))
        if activation and isinstance(before, _CAN_FUSE):
            return editor.rebuild(replace(before, inputs=[*before.inputs], activation=activation), op.result)
        if activation:
            return editor.add(ops.CLIPS[activation]([before.x]))
    return editor.add(ops.Relu([op.x])) if isinstance(op, ops.Maximum) and bounds == ops.Relu.bounds else None


@rule(ops.Clip, ops.Arithmetic)
def hoist_above_reshape(editor: Editor, op: Op) -> Value | None:
    """Moves an activation, a gain or a shift to the op that can take it in, as after a 1-D convolution.

    Before: x ─ CONV_2D ─ RESHAPE ─ ADD(shifts) ─ RELU
    After:  x ─ CONV_2D ─ ADD(shifts) ─ RELU ─ RESHAPE
    """
    reshape, constants = editor.private_writer(op.x, ops.Reshape), []
    if not reshape or not isinstance(source := editor.private_writer(reshape.x, Op), _CAN_FUSE) or source.activation:
        return None
    if isinstance(op, ops.Arithmetic):
        if not isinstance(source, ops.Layer) or not _as_affine(op):
            return None
        is_last = is_same_shape(op.y.dims, op.x.dims[-op.y.rank :]) and is_fixed_at(reshape.x.dims[-1], op.y.size)
        if op.y.rank and not is_last:
            return None
        constants = [editor.constant(op.y.constant.ravel(), op.y.dtype)]
    moved = editor.rebuild(replace(op, inputs=[reshape.x, *constants]), reshape.x)
    return editor.rebuild(replace(reshape, inputs=[moved, *reshape.inputs[1:]]), op.result)


@rule(ops.Reshape)
def merge_reshapes_around_function(editor: Editor, op: ops.Reshape) -> Value | None:
    """Merges the reshapes on both sides of an elementwise function, unless a dense layer has taken in the first.

    Before: x ─ RESHAPE ─ TANH ─ RESHAPE
    After:  x ─ TANH ─ RESHAPE
    """
    function = editor.private_writer(op.x, ops.Elementwise)
    if not function or len(function.inputs) > 1 or not (first := editor.writer(function.x, ops.Reshape)):
        return None
    y = editor.rebuild(replace(function, inputs=[first.x]), replace(first.x, dtype=op.x.dtype))
    return editor.rebuild(replace(op, inputs=[y, *op.inputs[1:]]), op.result)


def clip_bounds(op: Op) -> Range | None:
    """The range to which the op clamps a float x, if that is all that it does."""
    if isinstance(op, ops.Extremum) and op.x.dtype == "float32" and op.y.is_constant and op.y.size == 1:
        limit = op.y.constant.item()
        if op.y.rank <= op.x.rank and not math.isnan(limit):
            return (limit, math.inf) if isinstance(op, ops.Maximum) else (-math.inf, limit)
    return op.bounds if isinstance(op, ops.Clip) and op.x.dtype == "float32" else None


def _saturates(editor: Editor, op: Op) -> bool:
    """Whether the op clamps what was rounded and shifted. The quantizer knows a model's 8-bit output by those ops."""
    rounded = shift.x if (shift := editor.writer(op.x, ops.Add)) else op.x
    return isinstance(op, ops.Extremum) and editor.writer(rounded, ops.Round) is not None


def _activation_bounds(op: Op) -> Range | None:
    if not isinstance(op, _CAN_FUSE) or op.activation not in (Activation.none, *ops.CLIPS):
        return None
    return ops.CLIPS[op.activation].bounds if op.activation else (-math.inf, math.inf)


def _as_affine(op: ops.Arithmetic) -> Affine | None:
    """What the op does to x before its activation, if y is a finite constant that does not widen x."""
    if not op.y.is_constant or op.y.dtype != "float32" or not is_same_shape(op.x.dims, op.result_shape()):
        return None
    if not (y := op.y.constant).size or not np.isfinite(y).all() or (isinstance(op, ops.Div) and not y.all()):
        return None
    if isinstance(op, ops.Add | ops.Sub):
        return np.ones_like(y), y if isinstance(op, ops.Add) else -y
    return y if isinstance(op, ops.Mul) else 1 / y, np.zeros_like(y)


def _has_float_constants(layer: ops.Layer) -> bool:
    return all(v.is_constant and v.dtype == "float32" and not v.verbatim for v in (layer.weights, layer.bias) if v)


def _bias_of(layer: ops.Layer) -> np.ndarray:
    return layer.bias.constant if layer.bias else np.zeros(layer.weights.shape[layer.output_axis], np.float32)


def _reweighted(editor: Editor, layer: ops.Layer, gain: np.ndarray, bias: np.ndarray) -> list[Value]:
    """The layer's inputs with scaled weights and this bias. Empty if a value would overflow.

    Also empty for a second gain on shared weights, since a copy for each reader could multiply the file's size.
    """
    edited = replace(layer, inputs=[*layer.inputs])
    if (gain != 1).any():
        key = gain.tobytes()
        if editor.is_shared(layer.weights) and editor.first_gains.setdefault(layer.weights, key) != key:
            return []
        edited.weights = editor.constant(layer.weights.constant * gain, "float32")
    edited.bias = editor.constant(bias, "float32") if layer.bias or bias.any() else None
    return edited.inputs if all(np.isfinite(v.constant).all() for v in (edited.weights, edited.bias) if v) else []


def _is_padded(layer: ops.Layer) -> bool:
    """Whether some weights meet zeros that are not part of x."""
    if isinstance(layer, ops.Convolution):
        return layer.pads != ops.NO_PADS or (layer.is_same and layer.reach != (1, 1))
    return isinstance(layer, ops.TransposeConv)


def _is_normalized(editor: Editor, value: Value) -> bool:
    """Whether the value has been divided by a square root, and at most multiplied by gains since."""
    if (op := editor.writer(value, ops.Mul)) and op.y.is_constant:
        op = editor.writer(op.x, ops.Mul)
    return op is not None and any(editor.writer(each, ops.Rsqrt) for each in op.inputs)


FUSIONS = (
    *(product_as_dense, fuse_reshape_into_dense, fold_into_previous_layer, fold_into_next_layers),
    *(fuse_clip, hoist_above_reshape, merge_reshapes_around_function),
)
