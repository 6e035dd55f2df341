"""Which PyTorch module an ONNX node came from."""

import ast
import re
from collections import Counter

import onnx

_SCOPES = "pkg.torch.onnx.name_scopes"


def module_path(node_name: str) -> str:
    """The module that a node's name spells, or "" if it spells none.

    `/layer1/layer1.0/conv1/Conv` and `/layer1.0.conv1/Conv` both give `layer1.0.conv1`.
    """
    path: list[str] = []
    for scope in node_name.split("/")[1:-1] if node_name.startswith("/") else ():
        # The exporter repeats a container's name in front of its numbered children.
        if path and scope.startswith(f"{re.sub(r'_[0-9]+$', '', path[-1])}."):
            path.pop()
        path.append(scope)
    return ".".join(path)


def node_label(op: str, name: str) -> str:
    """Names a node, and its module if it has one, for a message."""
    module = module_path(name)
    return f"the {op} node '{name}'" + (f" in the module {module}" if module else "")


def node_table(model: onnx.ModelProto) -> list[dict[str, str]]:
    """The name, module and type of each node. In a model without modules, each node counts as one."""
    has_modules = any(node.name.startswith("/") for node in model.graph.node)
    return [
        {"name": node.name, "module": module_path(node.name) if has_modules else _as_module(node), "op": node.op_type}
        for node in model.graph.node
    ]


def _as_module(node: onnx.NodeProto) -> str:
    """The node's name as a module path. Of a name that a converter has joined from several, it takes the first."""
    return (node.name or node.output[0]).partition(";")[0].replace("/", ".")


def name_after_modules(model: onnx.ModelProto, modules: set[str], wrapper: str) -> None:
    """Gives the nodes of both exporters names of the form `/<module>/<op>`, and drops what tells of this machine."""
    seen: Counter[str] = Counter()
    for node in model.graph.node:
        scopes = next((entry.value for entry in node.metadata_props if entry.key == _SCOPES), None)
        path = (ast.literal_eval(scopes)[-2:-1] or [""])[0] if scopes else module_path(node.name)
        path = f"{path}.".removeprefix(f"{wrapper}.").removesuffix(".")
        if path not in modules:  # a module's second call gets a number
            path = re.sub(r"_\d+$", "", path)
        name = f"/{path}/{node.op_type}" if path else f"/{node.op_type}"
        node.name = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    for holder in (
        model.graph,
        *model.graph.input,
        *model.graph.output,
        *model.graph.value_info,
        *model.graph.initializer,
    ):
        holder.ClearField("metadata_props")
