import json

import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.tflite.reader import read
from edgebake.records.errors import InputError, StageError
from edgebake.targets.vela.compiler import compile_model
from edgebake.targets.vela.options import VelaOptions, check_vela
from tests.targets.devices.models import Net, op_names, two_versions

pytest.importorskip("ethosu")


@pytest.mark.parametrize("accelerator", ["ethos-u55-64", "ethos-u65-256", "ethos-u85-256"])
def test_every_op_on_the_npu(model, tmp_path, accelerator):
    result = compile_model(model, tmp_path / "out", VelaOptions(accelerator))
    report = result.report
    assert op_names(read(result.file)) == ["ethos-u"]
    assert (report["ops_total"], report["mapped_share"], report["unmapped"]) == (4, 1.0, [])
    assert accelerator.replace("-", "_") in result.output.lower()
    assert report["estimated_npu_ms"] > 0 and report["macs"] > 0
    assert report["memory"]["sram_bytes"] + report["memory"]["dram_bytes"] >= 8 * 8 * 4


def test_the_same_bytes_and_report_from_any_folder(model, tmp_path):
    one = compile_model(model, tmp_path / "one", VelaOptions())
    other = compile_model(model.rename(tmp_path / "other name.tflite"), tmp_path / "other", VelaOptions())
    assert one.file.read_bytes() == other.file.read_bytes()
    assert json.dumps(one.report, allow_nan=False) == json.dumps(other.report)
    with pytest.raises(InputError, match="already compiled"):
        compile_model(one.file, tmp_path, VelaOptions())


def test_cpu_ops_come_with_their_module_and_reason(tmp_path):
    net = Net()
    net.conv()
    net.op(ops.Sin, module="head.wave")
    net.conv(groups=2)
    report = compile_model(net.save(tmp_path / "net.tflite"), tmp_path, VelaOptions()).report
    assert (report["ops_total"], report["ops_mapped"], report["subgraphs"]) == (3, 2, 2)
    (entry,) = report["unmapped"]
    assert (entry["op"], entry["module"]) == ("SIN", "head.wave")
    assert "Unsupported" in entry["reason"]


@pytest.mark.parametrize("accelerator", ["ethos-u55-64", "ethos-u85-256"])
def test_one_op_at_two_versions_compiles_as_it_does_at_one(tmp_path, accelerator):
    compiled = []
    for version in (None, 3):
        net = Net()
        two_versions(net, version)
        source = net.save(tmp_path / f"{version}.tflite")
        assert len(read(source).listed_ops) == (1 if version else 2)
        compiled.append(compile_model(source, tmp_path, VelaOptions(accelerator)))

    assert compiled[0].report["mapped_share"] == 1
    assert compiled[0].file.read_bytes() == compiled[1].file.read_bytes()


def test_a_float_model_maps_nothing(tmp_path):
    net = Net(dtype="float32")
    net.conv()
    report = compile_model(net.save(tmp_path / "net.tflite"), tmp_path, VelaOptions()).report
    assert (report["mapped_share"], report["estimated_npu_ms"]) == (0.0, None)
    assert "Float32" in report["unmapped"][0]["reason"]


def test_the_users_own_system_changes_the_estimate(model, tmp_path):
    def estimate(clock):
        arm = VelaOptions().config_file().read_text()
        config = tmp_path / "board.ini"
        config.write_text(arm.replace("Ethos_U55_High_End_Embedded", "Board").replace("=500e6", f"={clock}"))
        options = VelaOptions(config=str(config), system_config="Board", optimise="Size", arena_cache_size=65536)
        report = compile_model(model, tmp_path, options).report
        assert report["system_config"] == "Board"
        return report["estimated_npu_ms"]

    assert estimate("50e6") == pytest.approx(10 * estimate("500e6"), rel=0.01)


def test_velas_own_failure_is_shown(model, tmp_path):
    config = tmp_path / "board.ini"
    config.write_text("[System_Config.Board]\ninherit=System_Config.Absent\n[Memory_Mode.Shared_Sram]\n")
    with pytest.raises(StageError, match=r"(?s)left no compiled model.*Absent"):
        compile_model(model, tmp_path / "out", VelaOptions(config=str(config), system_config="Board"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accelerator": "ethos-u55-257"}, "Did you mean 'ethos-u55-256'"),
        ({"optimise": "size"}, "Did you mean 'Size'"),
        ({"memory_mode": "SharedSram"}, "Did you mean 'Shared_Sram'"),
        ({"config": "absent.ini"}, "absent.ini"),
        ({"arena_cache_size": 0}, "above 0"),
    ],
)
def test_bad_options_are_refused_while_planning(options, message):
    with pytest.raises(InputError, match=message):
        check_vela(VelaOptions(**options))
