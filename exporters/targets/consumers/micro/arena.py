"""The size of the tensor arena, with each set of kernels.

The interpreter on this machine has only the reference kernels. For any others, it is given a copy of the model in which
each op writes its kernel's scratch buffers as further results. Its own planner then places them as it would on a board.
"""

import tempfile
from pathlib import Path

from ....compiler.ir import ops
from ....compiler.ir.graph import Graph
from ....compiler.tflite.reader import from_bytes
from ....compiler.tflite.writer import to_bytes
from . import cmsis_nn, ethos_u, interpreter

REFERENCE = "reference"
_BOOKKEEPING = 96  # for each scratch buffer: its request, its handle, and the planner's two records of it
_Buffers = tuple[tuple[int, ...], ...]  # for each op, the sizes of its scratch buffers


def measure_arenas(content: bytes) -> dict[str, int]:
    """The bytes that are enough for this file: with the reference kernels, and with CMSIS-NN on each kind of processor.

    Raises `interpreter.Refusal` if TFLite Micro cannot load the file.
    """
    every_op = list(from_bytes(content).all_ops())
    plain: _Buffers = tuple(tuple(ethos_u.scratch_bytes(op)) for op in every_op)
    buffers = {
        build: tuple(own or tuple(cmsis_nn.scratch_bytes(op, build)) for op, own in zip(every_op, plain, strict=True))
        for build in cmsis_nn.BUILDS
    }
    with tempfile.TemporaryDirectory() as folder:
        files = {each: Path(folder, f"{n}.tflite") for n, each in enumerate(dict.fromkeys([plain, *buffers.values()]))}
        for each, file in files.items():
            file.write_bytes(to_bytes(_with_buffers(content, each)) if any(each) else content)
        usages = dict(zip(files, interpreter.measure(list(files.values())), strict=True))
        reference = interpreter.smallest_arena(files[plain], usages[plain])
    arenas = {REFERENCE: reference + _bookkeeping(plain)}
    for build, each in buffers.items():
        added = max(usages[each].planned - usages[plain].planned, 0) + _bookkeeping(each)
        added += sum(cmsis_nn.persistent_bytes(op, build) for op in every_op)
        name = f"cmsis_nn_{build.extension}"
        arenas[name] = max(arenas.get(name, 0), reference + added)
    return arenas


def _bookkeeping(buffers: _Buffers) -> int:
    return _BOOKKEEPING * sum(map(len, buffers))


def _with_buffers(content: bytes, buffers: _Buffers) -> Graph:
    """The model with a stand-in for each op that has buffers. NEG serves, since loading it checks no tensor."""
    graph = from_bytes(content)
    offsets, sizes_of = ethos_u.read_offsets(graph), dict(zip(graph.all_ops(), buffers, strict=True))
    for each in graph.graphs():
        for position, op in enumerate(each.ops):
            if scratch := [each.new_value([size], "int8") for size in sizes_of[op]]:
                each.ops[position] = ops.Opaque(op.inputs, outputs=[*op.outputs, *scratch], code=ops.Neg.builtin)
    ethos_u.write_offsets(graph, offsets)
    return graph
