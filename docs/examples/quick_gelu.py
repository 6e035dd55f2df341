"""Writes ONNX Runtime's own op QuickGelu as what it computes: x * sigmoid(alpha * x)."""

import numpy as np


def expand(graph):
    for node in [node for node in graph.nodes if node.op == "QuickGelu"]:
        alpha = np.array(node.attrs.get("alpha", 1.702), np.float32)
        scaled = graph.layer(op="Mul", inputs=[node.inputs[0], alpha], outputs=["scaled"])
        gate = graph.layer(op="Sigmoid", inputs=scaled, outputs=["gate"])
        node.op, node.domain, node.attrs, node.inputs = "Mul", None, {}, [node.inputs[0], *gate]
