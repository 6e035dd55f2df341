"""One of each hook that a recipe can name. Each checks what it is given, and leaves a mark on the artifact."""

import numpy as np
import onnx_graphsurgeon
import torch

import edgebake


def factory(*arguments, **keywords):
    assert (arguments, keywords) == ((), {"classes": 5, "options": {"sizes": [1, 2]}})
    assert (type(keywords["options"]), type(keywords["options"]["sizes"])) == (dict, list)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Flatten(), torch.nn.Linear(3 * 6 * 4, 5))


def samples():
    """In each form that a sample may have."""
    for seed in range(8):
        array = np.random.default_rng(seed).random((3, 6, 4), np.float32)
        yield [array, array[None], (array,), {"input": array}][seed % 4]


@edgebake.register_head(torch.nn.Linear, "normalized")
def halve(head, request, /):
    assert (type(head), head.out_features) == (torch.nn.Linear, 5)
    assert isinstance(request, edgebake.HeadRequest)
    assert (request.form, request.size, request.per_stride, request.avoid_classes) == ("normalized", (6, 4), False, ())
    head.weight.data /= 2
    head.bias.data /= 2
    return edgebake.Replacement(head, ["half"], {"name": "scale", "output": 0, "axis": 1, "factors": [2.0]})


def rewrite(graph, /):
    assert isinstance(graph, onnx_graphsurgeon.Graph)
    graph.nodes[-1].name = "rewritten"
