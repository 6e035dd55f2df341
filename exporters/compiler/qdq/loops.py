"""The loop of a recurrent layer that is too long to unroll."""

from .network import port
from .operation import Op, Translator
from .views import View


def _while(op: Op, *carried: View) -> list[View]:
    """TFLite asks before each turn whether to go on, and ONNX before the first and after each."""
    net, body, how = op.net, op.net.inner(), op.options
    kinds = [("bool", []), *((x.dtype, x.shape) for x in carried)]
    inputs = [port(body.new_name("before"), *kind) for kind in (("int64", []), *kinds)]
    before = [View.of(body, value.name, x.shape, None, x.dtype) for value, x in zip(inputs[2:], carried, strict=True)]
    after = op.call(how.bodySubgraphIndex, body, before)
    results = [x.read_plain() for x in (op.call(how.condSubgraphIndex, body, after)[0].reshaped([]), *after)]
    turn = body.finished(inputs, [port(body.new_name("after"), *kind) for kind in kinds], results)
    starts = op.call(how.condSubgraphIndex, net, carried)[0].reshaped([]).read()
    finals = net.node_with(len(carried), "Loop", "", starts, *(x.read_plain() for x in carried), body=turn)
    return [op.result(name, index=index) for index, name in enumerate(finals)]


OPS: dict[str, Translator] = {"WHILE": _while}
