"""Modules and checkpoints as training leaves them: reparametrized, wrapped, or prepared for quantization."""

import itertools
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.ao.quantization import quantize_fx
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.optim.swa_utils import AveragedModel

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.tflite.reader import read
from edgebake.records.contract import Tensor
from edgebake.sources.pytorch import integer_kernels
from edgebake.sources.pytorch.inference_form import deep_copy, plain_copy, set_inference_mode
from edgebake.sources.pytorch.programs import is_exported, read_program, write_program
from edgebake.sources.pytorch.snapshots import private_copy
from edgebake.sources.pytorch.weights import load_weights, strip_prefix
from edgebake.sources.pytorch.wrappers import unwrap_parts, unwrapped
from tests.sources.exporting import Net, converted, results

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
X = torch.randn(1, 4, 9, generator=torch.Generator().manual_seed(1))
USUAL_FORMS = {
    "plain": lambda layer: layer,
    "old weight norm": nn.utils.weight_norm,
    "weight norm": parametrizations.weight_norm,
    "old spectral norm": nn.utils.spectral_norm,
    "spectral norm": parametrizations.spectral_norm,
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
}
FORMS = USUAL_FORMS | {
    "weight norm of the whole": lambda layer: parametrizations.weight_norm(layer, dim=None),
    "pruned weight norm": lambda layer: prune.l1_unstructured(nn.utils.weight_norm(layer), "weight_v", 0.3),
}


def net(form=FORMS["plain"], wrap=lambda part: part):
    return nn.Sequential(form(nn.Conv1d(4, 4, 3, bias=False)), wrap(nn.Sequential(form(nn.ConvTranspose1d(4, 4, 2)))))


def trained(module):
    """After a step, as training leaves it: what the hooks computed last is stale, and belongs to a graph."""
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    module(X).square().mean().backward()
    optimizer.step()
    return module


def load(module, state):
    state = {key.replace("_orig_mod.", ""): value for key, value in state.items()}  # as reading a file does
    unwrap_parts(module := unwrapped(module))
    load_weights(module, strip_prefix(state, module, Path("w.pt"), None), Path("w.pt"))
    return module.eval()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("form", [*list(FORMS.values())[1:-1], parametrizations.orthogonal])
def test_only_the_copy_gets_plain_weights(form):
    module = trained(net(form))
    keys, expected = list(module.state_dict()), results(module.eval(), [X])

    attempt, _ = converted(module, (X,))
    cloudpickle.dumps(copy := private_copy(module))

    assert {node.op_type for node in attempt.model.graph.node} == {"Conv", "ConvTranspose"}
    assert list(module.state_dict()) == keys
    np.testing.assert_allclose(results(copy, [X]), expected, atol=1e-6)
    np.testing.assert_array_equal(results(module, [X]), expected)


@pytest.mark.parametrize(
    ("saved", "built"),
    [
        *itertools.product(USUAL_FORMS, USUAL_FORMS),
        ("weight norm of the whole", "plain"),
        ("pruned weight norm", "plain"),
    ],
)
def test_a_checkpoint_of_any_form_loads_into_a_model_of_any_other(saved, built):
    source = trained(net(FORMS[saved])).eval()
    state = {f"generator.{key}": value for key, value in source.state_dict().items()}
    results(source, [X])  # a mask under weight norm takes effect one call late

    np.testing.assert_allclose(results(load(net(FORMS[built]), state), [X]), results(source, [X]), atol=1e-5)


def test_a_parametrization_that_only_the_checkpoint_has_is_not_taken_for_the_weight():
    with pytest.raises(edgebake.InputError, match="register the parametrizations"):
        load(net(), net(parametrizations.orthogonal).state_dict())


WRAPPERS = [lambda part: part, nn.DataParallel, AveragedModel, lambda part: torch.compile(nn.DataParallel(part))]


@pytest.mark.parametrize(("saved", "built"), itertools.product(WRAPPERS, WRAPPERS))
def test_wrappers_may_differ_between_the_checkpoint_and_the_model(saved, built):
    source = saved(net(wrap=saved))
    found = results(load(built(net(wrap=built)), source.state_dict()), [X])
    np.testing.assert_array_equal(found, results(source, [X]))


def test_compiled_parts_take_the_quick_exporter():
    module = Net(lambda own, x: own.last(own.body.module(x)), body=nn.DataParallel(net(wrap=torch.compile)))
    module.last = nn.Tanh()
    module.last.forward = torch.compile(module.last.forward)
    module.compile()

    assert converted(module, (X,))[0].route.exporter == "torchscript"


class Quantizable(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
        self.body = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Flatten(), nn.Linear(96, 5))

    def forward(self, image):
        return F.dropout(self.leave(self.body(self.enter(image))), 0.3, self.training)


PICTURE = torch.randn(1, 3, 6, 6, generator=torch.Generator().manual_seed(2))


def eager(qconfig):
    (module := Quantizable()).qconfig = qconfig
    quantization.fuse_modules_qat(module.body, ["0", "1", "2"], inplace=True)
    return quantization.prepare_qat(module)


def with_limits(low, high):
    weight = quantization.FakeQuantize.with_args(
        observer=quantization.MovingAveragePerChannelMinMaxObserver,
        **{"quant_min": -7, "quant_max": 7, "dtype": torch.qint8, "qscheme": torch.per_channel_symmetric},
    )
    activation = quantization.FakeQuantize.with_args(quant_min=low, quant_max=high, dtype=torch.qint8)
    return quantization.QConfig(activation, weight)


PREPARED = {
    "eager": lambda: eager(quantization.get_default_qat_qconfig("qnnpack")),
    "seven bits": lambda: eager(quantization.get_default_qat_qconfig("x86")),
    "narrow": lambda: eager(with_limits(-100, 100)),
    "fx": lambda: quantize_fx.prepare_qat_fx(
        Quantizable(), quantization.get_default_qat_qconfig_mapping("qnnpack"), (PICTURE,)
    ),
}


def observed(kind):
    module = PREPARED[kind]()
    for _ in range(5):
        module(torch.randn(8, 3, 6, 6))
    return module


def learned_scales(module):
    scales = {n: x for n, x in module.state_dict().items() if n.endswith(".scale") and "weight" not in n}
    return sorted({x.item() for x in scales.values()})


def assert_keeps(module, scales):
    _, graph = converted(module, (PICTURE,), limit=0.02)
    kept = {op.result.quantized.scale for op in graph.ops if isinstance(op, ops.Quantize)}
    assert sorted(kept) == pytest.approx(scales, rel=1e-6)


@pytest.mark.parametrize("kind", PREPARED)
def test_a_checkpoint_of_quantization_aware_training_keeps_its_scales(kind):
    source = observed(kind)
    assert_keeps(load(PREPARED[kind](), source.state_dict()), learned_scales(source))


def test_a_converted_model_keeps_its_scales():
    source = observed("eager").eval()
    assert_keeps(quantization.convert(source), learned_scales(source))


def largest_sums():
    """Each of its outputs is 32 on an input of ones. Kernels that saturate give half of that."""
    layer = quantized.Conv2d(32, 8, 1)
    layer.set_weight_bias(torch.quantize_per_tensor(torch.ones(8, 32, 1, 1), 1 / 127, 0, torch.qint8), None)
    return nn.Sequential(quantized.Quantize(1 / 255, 0, torch.quint8), layer, quantized.DeQuantize()).eval()


BRIGHTEST = torch.ones(1, 32, 4, 4)
SAVED_FORMS = {
    "eager": None,
    "scripted": torch.jit.script,
    "traced": lambda module: torch.jit.trace(module, BRIGHTEST),
    "frozen": lambda module: torch.jit.freeze(torch.jit.trace(module, BRIGHTEST)),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize("is_forced", [False, True])
def test_a_converted_model_does_not_saturate_on_any_processor(is_forced, form, monkeypatch, tmp_path):
    if is_forced:
        monkeypatch.setattr(integer_kernels, "saturates", lambda: True)
    engine, module = torch.backends.quantized.engine, largest_sums()
    if SAVED_FORMS[form]:
        SAVED_FORMS[form](module).save(tmp_path / "net.pt")
        module, _ = read_program(tmp_path / "net.pt", allow_pickle=False)

    set_inference_mode(module)

    assert [each(BRIGHTEST).unique().tolist() for each in (module, plain_copy(module))] == [[32], [32]]
    assert torch.backends.quantized.engine == engine


def test_a_converted_module_that_is_passed_in_builds_on_any_processor(build):
    samples = [torch.full((32, 4, 4), level) for level in torch.linspace(0.5, 1, 24)]
    result = build("targets=[onnx]", "model.input_shapes=[[1,32,4,4]]", model=largest_sums(), eval=samples)

    assert result.errors == []
    assert edgebake.load(result.out, "onnx").run([BRIGHTEST.numpy()])[0].min() == 32


@pytest.mark.parametrize("form", [lambda module: module, lambda module: torch.jit.trace(module, PICTURE)])
def test_a_converted_network_that_is_passed_in_keeps_its_scales(form, build):
    torch.manual_seed(0)
    scales = learned_scales(source := observed("eager").eval())
    module = form(quantization.convert(source))
    result = build("targets=[tflite_int8]", model=module, eval=list(torch.randn(24, 3, 6, 6)))

    assert result.errors == []
    layers = [op for op in read(result.out / "model_int8.tflite").ops if isinstance(op, ops.Layer)]
    kept = {value.quantized.scale for op in layers for value in (op.x, op.result)}
    assert sorted(kept) == pytest.approx(scales, rel=1e-6)


def test_a_converted_fx_model_keeps_its_scales():
    mapping = quantization.get_default_qat_qconfig_mapping("x86")
    (source := quantize_fx.prepare_qat_fx(Quantizable().body, mapping, (PICTURE,)))(torch.randn(8, 3, 6, 6))
    scales = learned_scales(source)
    assert_keeps(quantize_fx.convert_fx(source.eval()), scales)


def as_pt2e(_):
    """The ops that torchao's convert_pt2e leaves."""
    decomposed = torch.ops.quantized_decomposed

    def rounded(x, scale):
        grid = scale, 3, -127, 127, torch.int8
        return decomposed.dequantize_per_tensor(decomposed.quantize_per_tensor(x, *grid), *grid)

    def forward(own, x):
        weight = decomposed.dequantize_per_channel(own.steps, own.scales, None, 0, -127, 127, torch.int8)
        return rounded(F.conv2d(rounded(x, 0.01), weight), 0.02)

    module = Net(forward)
    module.register_buffer("steps", torch.randint(-127, 128, (4, 3, 3, 3), dtype=torch.int8))
    module.register_buffer("scales", torch.rand(4) / 300)
    return module, [0.01, 0.02]


@pytest.mark.parametrize("make", [as_pt2e, lambda module: (module, learned_scales(module))])
def test_an_exported_program_keeps_its_scales(make, tmp_path):
    module, scales = make(observed("eager").eval())
    torch.export.save(torch.export.export(module, (PICTURE,)), tmp_path / "net.pt2")
    assert_keeps(read_program(tmp_path / "net.pt2", False)[0], scales)


def test_a_program_that_is_being_trained_is_put_in_eval_mode():
    (module := Quantizable())(torch.randn(8, 3, 6, 6))
    program = torch.export.export(deep_copy(module), (PICTURE,)).module()

    converted(program, (PICTURE,))

    np.testing.assert_allclose(results(program, [PICTURE]), results(module.eval(), [PICTURE]), atol=1e-6)


def test_a_live_program_is_saved_with_its_scales(tmp_path):
    source = observed("eager")
    module = private_copy(torch.export.export(deep_copy(source).eval(), (PICTURE,)).module())

    assert is_exported(module) and not is_exported(observed("fx"))
    write_program(module, [Tensor("image", [1, 3, 6, 6])], tmp_path / "net.pt2")

    assert_keeps(read_program(tmp_path / "net.pt2", False)[0], learned_scales(source))


def test_what_quantization_aware_training_lacks_is_named():
    with pytest.raises(edgebake.InputError, match=r"quantizer enter\.activation_post_process has never seen data"):
        converted(PREPARED["eager"](), (PICTURE,))
    with pytest.raises(edgebake.InputError, match="prepare the model as that training did"):
        load(Quantizable(), observed("eager").state_dict())


def test_the_integer_file_has_the_learned_scales_and_weights_with_no_calibration(build):
    module = observed("eager")
    scales, samples = learned_scales(module), [torch.randn(1, 3, 6, 6) for _ in range(16)]

    result = build("targets=[tflite_int8]", model=module, eval=samples)

    assert result.ok, result.errors
    assert module.training and learned_scales(module) == scales
    conv, dense = (op for op in read(result.out / "model_int8.tflite").ops if isinstance(op, ops.Layer))
    assert sorted(x.quantized.scale for x in (conv.x, conv.result, dense.result)) == pytest.approx(scales, rel=1e-6)
    grid = (layer := module.body[4]).weight_fake_quant.scale.item()
    learned = (layer.weight.detach() / grid).round().clamp(-127, 127).numpy() * grid
    kept = dense.weights.constant * dense.weights.quantized.scales.reshape(-1, 1)
    np.testing.assert_allclose(np.sort(kept), np.sort(learned), atol=grid / 100)
