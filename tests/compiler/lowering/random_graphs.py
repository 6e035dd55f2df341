"""Seeded random graphs. Axes are mostly of one size, so a mistaken axis gives wrong values, not an error."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgebake.compiler.onnx.cutting import described
from edgebake.compiler.onnx.evaluating import evaluate


class Grower:
    """Each method adds nodes that read `x`, and gives their result; or None where `x` does not suit it."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.inputs = {f"x{i}": self.noise(self.sizes(rank)) for i, rank in enumerate([4, self.between(1, 5)])}
        self.values = dict(self.inputs)

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def one_of(self, *options):
        return options[self.between(0, len(options) - 1)]

    def sizes(self, rank):
        return [self.one_of(4, 4, 4, 4, 1, 2, 3) for _ in range(rank)]

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def noise(self, shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def model(self, outputs):
        ends = described(self.inputs), [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", *ends, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def value_of(self, name):
        """Empty where ONNX Runtime's result contradicts ONNX's shape inference, as for some pools that round up."""
        model = self.model([name])
        value = evaluate(model, list(self.inputs.values()))[name]
        inferred = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type.shape.dim
        return value if all(d.dim_value in (0, n) for d, n in zip(inferred, value.shape, strict=False)) else np.zeros(0)

    def add(self, op, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def partner(self, shape):
        """A tensor that broadcasts against that shape: an earlier one, or a constant."""
        fitting = [
            name
            for name, value in self.values.items()
            if all(1 in pair or pair[0] == pair[1] for pair in zip(value.shape[::-1], shape[::-1], strict=False))
        ]
        return self.one_of(*fitting, self.noise([self.one_of(1, n) for n in shape[self.between(0, len(shape)) :]]))

    def pairwise(self, x, shape):
        return self.add(self.one_of("Add", "Sub", "Mul", "Max"), *[x, self.partner(shape)][:: self.one_of(1, -1)])

    def masked(self, x, shape):
        return self.add("Where", self.add("Greater", x, np.float32(0.123)), self.partner(shape), x)

    def activation(self, x, shape):
        if self.between(0, 1):
            return self.add("PRelu", x, self.noise([self.one_of(1, n) for n in shape[1:]]))
        return self.add(self.one_of("Tanh", "Softplus", "Mish", "HardSwish", "Elu", "Erf", "Atan"), x)

    def transposed(self, x, shape):
        return self.add("Transpose", x, perm=self.random.permutation(len(shape)).tolist())

    def reshaped(self, x, shape):
        factors = [factor for size in shape for factor in ([2, size // 2] if size % 2 == 0 else [size])]
        cuts = sorted(self.several(self.between(0, 5), 0, len(factors)))
        return self.add("Reshape", x, [int(np.prod(part)) for part in np.split(factors, cuts)])

    def reduced(self, x, shape):
        op = self.one_of("ReduceSum", "ReduceMax", "ReduceMean", "ReduceL2", "ReduceLogSumExp")
        return self.add(op, x, [self.axis(shape)], keepdims=int(len(shape) == 1 or self.between(0, 1)))

    def along_an_axis(self, x, shape):
        if self.between(0, 1):
            return self.add("CumSum", x, self.axis(shape), reverse=self.between(0, 1))
        return self.add(self.one_of("Softmax", "LogSoftmax"), x, axis=self.axis(shape))

    def sliced(self, x, shape):
        start, end, step = self.one_of((-1, -9, -1), (0, 9, 2), (-2, 9, 1))
        return self.add("Slice", x, [start], [end], [self.axis(shape)], [step])

    def joined(self, x, shape):
        other = self.one_of(*(name for name, value in self.values.items() if list(value.shape) == shape))
        return self.add("Concat", x, other, axis=self.axis(shape))

    def padded(self, x, shape):
        pads = [min(self.between(0, 2), size - 1) for size in shape * 2]
        return self.add("Pad", x, pads, mode=self.one_of("constant", "reflect", "edge", "wrap"))

    def gathered(self, x, shape):
        axis = self.axis(shape)
        return self.add("Gather", x, self.random.integers(-shape[axis], shape[axis], self.one_of(3, (2, 2))), axis=axis)

    def assigned(self, x, shape):
        block = [np.arange(n)[self.one_of(np.s_[:], np.s_[::2], np.s_[n // 2 :], np.s_[::-1])] for n in shape[:3]]
        indices = np.stack(np.meshgrid(*block, indexing="ij"), -1)
        updates = self.add("Neg", self.add("GatherND", x, indices))
        return self.add("ScatterND", x, indices, updates, reduction=self.one_of("none", "none", "add", "max"))

    def multiplied(self, x, shape):
        if len(shape) > 1 and self.between(0, 1):
            swap = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            return self.add("MatMul", x, self.add("Transpose", x, perm=swap))
        return self.add("MatMul", x, self.noise([shape[-1], 4]))

    def summed_by_letters(self, x, shape):
        letters = "abcdefgh"[: len(shape)]
        output = "".join(self.random.permutation([*letters, "z"])[: self.between(1, len(shape))])
        axis = self.axis(shape)
        return self.add("Einsum", x, self.noise([4, shape[axis]]), equation=f"{letters},z{letters[axis]}->{output}")

    def window(self, shape, dilated):
        count = len(shape) - 2
        dilations = [self.between(1, 2) if dilated and size > 2 else 1 for size in shape[2:]]
        kernel = [
            self.between(1, min(3, (size - 1) // step + 1)) for size, step in zip(shape[2:], dilations, strict=True)
        ]
        geometry = {"kernel_shape": kernel, "strides": self.several(count, 1, 2), "dilations": dilations}
        if max(dilations) == 1 and min(kernel) > 1 and self.between(0, 1):
            return geometry | {"auto_pad": self.one_of("SAME_UPPER", "SAME_LOWER")}
        return geometry | {"pads": [self.between(0, size // 2) for size in kernel * 2]}

    def convolved(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return None
        group, window = self.one_of(1, shape[1], 2 - shape[1] % 2), self.window(shape, self.between(0, 1))
        op = self.one_of("Conv", "ConvTranspose")
        channels = [2 * group, shape[1] // group] if op == "Conv" else [shape[1], 2]
        weight = self.noise([*channels, *window["kernel_shape"]])
        return self.add(op, x, weight, self.noise(2 * group), group=group, **window)

    def pooled(self, x, shape):
        if not 3 <= len(shape) <= 5:
            return None
        window = self.window(shape, self.between(0, 1))
        window["ceil_mode"] = int("pads" in window and self.between(0, 1))
        if self.between(0, 1):
            return self.add("MaxPool", x, **window)
        return self.add("AveragePool", x, count_include_pad=self.between(0, 1), **window)

    def resized(self, x, shape):
        if len(shape) not in (4, 5):
            return None
        how = self.one_of("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
        mode = self.one_of("nearest", "linear", *["cubic"] * (len(shape) == 4))
        sizes = [*shape[:2], *self.several(len(shape) - 2, 1, 8)]
        return self.add("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=how)


KINDS = list(vars(Grower).values())
KINDS = [kind for kind in KINDS if callable(kind) and kind.__code__.co_varnames[1:3] == ("x", "shape")]


def random_graph(seed, steps=12):
    """The model, whose outputs are all that nothing reads, and its inputs."""
    grower = Grower(seed)
    while len(grower.values) < steps + 2:
        x = grower.one_of(*list(grower.values)[-3:])
        sizes = len(grower.nodes), len(grower.weights)
        if name := grower.one_of(*KINDS)(grower, x, list(grower.values[x].shape)):
            value = grower.value_of(name)
            if 1 < value.size < 3000 and value.ndim <= 6 and 1e-2 < np.ptp(value) < 1e3:
                grower.values[name] = value
                continue
        del grower.nodes[sizes[0] :], grower.weights[sizes[1] :]
    read = {name for node in grower.nodes for name in node.input}
    outputs = [name for name in grower.values if name not in read and name not in grower.inputs]
    return grower.model(outputs), list(grower.inputs.values())
