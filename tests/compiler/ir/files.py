"""What two flatbuffers must share to count as one model, read without edgebake's reader."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter


def plain(thing):
    if isinstance(thing, np.ndarray):
        return thing.tobytes() if thing.dtype == np.uint8 else thing.tolist()
    if isinstance(thing, list):
        return [plain(item) for item in thing]
    return {name: plain(value) for name, value in vars(thing).items()} if hasattr(thing, "__dict__") else thing


def structure(content):
    model = schema.ModelT.InitFromPackedBuf(content, 0)

    def tensor(t):
        q = t.quantization
        grid = plain(q) if q and (q.scale is not None or q.min is not None) else None
        signature = plain(t.shapeSignature) if -1 in (plain(t.shapeSignature) or []) else None
        data = plain(model.buffers[t.buffer].data) or None
        return t.name, t.type, plain(t.shape) or [], signature, grid, t.isVariable, plain(t.sparsity), data

    def operator(op):
        code = model.operatorCodes[op.opcodeIndex]
        kind = max(code.builtinCode, code.deprecatedBuiltinCode), code.customCode
        ends = plain(op.inputs), plain(op.outputs), plain(op.intermediates) or None
        return kind, ends, plain(op.builtinOptions), plain(op.customOptions) or None

    return {
        "subgraphs": [
            (g.name, plain(g.inputs), plain(g.outputs), [*map(tensor, g.tensors)], [*map(operator, g.operators or [])])
            for g in model.subgraphs
        ],
        "signatures": plain(model.signatureDefs) or None,
        "metadata": {entry.name: plain(model.buffers[entry.buffer].data) for entry in model.metadata or []},
    }


def outputs_on_noise(content):
    interpreter, random = Interpreter(model_content=content), np.random.default_rng(0)
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], random.uniform(0, 100, detail["shape"]).astype(detail["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
