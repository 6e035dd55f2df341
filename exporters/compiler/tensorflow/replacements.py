"""The user's rules for onnx2tf, in the format of its --param_replacement_file."""

from pathlib import Path

import onnx

from ...records.errors import InputError, suggest
from ...records.files import read_json

Onnx2tfRule = dict[str, object]  # the user's, passed on in whatever form onnx2tf documents


def read_rules(path: Path, model: onnx.ModelProto) -> list[Onnx2tfRule]:
    """Reads the rules, and refuses one that names nothing. onnx2tf would ignore it, which hides typing mistakes."""
    try:
        rules = [dict(rule) for rule in read_json(path)["operations"]]
        named = [(str(rule["op_name"]), rule["param_target"], rule.get("param_name")) for rule in rules]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f'convert.replacements: {path} is not of the form {{"operations": [{{"op_name": ..., "param_target": '
            f"...}}]}} ({error}). Correct it."
        ) from error
    nodes = {node.name: node for node in model.graph.node}
    for name, target, parameter in named:
        if name not in nodes:
            raise InputError(f"convert.replacements: the graph has no node '{name}'. {suggest(name, nodes)[:300]}")
        tensors = {"inputs": nodes[name].input, "outputs": nodes[name].output}.get(target)
        if tensors is not None and parameter not in tensors:
            raise InputError(
                f"convert.replacements: '{parameter}' is none of the {target} of '{name}'. "
                f"{suggest(str(parameter), tensors)}"
            )
    return rules
