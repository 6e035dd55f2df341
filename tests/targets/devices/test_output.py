import pytest

from edgebake.targets.edgetpu.output import parse_output

TIMER = "Started a compilation timeout timer of 9 seconds.\n"
SUCCESS = (
    f"{TIMER}Model compiled successfully in 1 ms.\nInput model: a.tflite\nNumber of Edge TPU subgraphs: 1\n"
    "Total number of operations: 5\nCompilation succeeded! \n"
)
FAILURE = f"{TIMER}Compilation failed: Internal error.\nCompilation failed! \n"
RETRY = "Try to compile segment with 4 ops\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SUCCESS, None),
        (SUCCESS.replace("\n", "\r\n"), None),
        (FAILURE + RETRY + SUCCESS, None),
        (FAILURE + SUCCESS, "internal_error"),
        (SUCCESS + FAILURE, "internal_error"),
        (FAILURE + RETRY, "internal_error"),
        (SUCCESS + TIMER, "unexplained"),
        ("Edge TPU Compiler version 16.0.1\n", "unexplained"),
        ("edgetpu_compiler: line 3: 41 Segmentation fault\n", "crash"),
        ("Invalid model: a.tflite\nModel not quantized\n", "not_quantized"),
    ],
)
def test_only_a_search_forgives_a_failure(text, cause):
    output = parse_output(text)
    assert (output.cause, output.outcome) == (cause, "failed" if cause else "compiled")


def test_an_unknown_status_counts_as_unmapped():
    (model,) = parse_output("Input: a\nADD    2    Mapped to Edge TPU\nADD    1    Something new\n").models
    assert model.to_json()["unmapped"] == [{"op": "ADD", "count": 1, "reason": "Something new"}]
    assert (model.ops_mapped, model.ops_total) == (2, 3)


REAL_LOGS = {
    "01": ("compiled", None, [(289, 294, 2)]),
    "02": ("compiled", None, [(230, 254, None)]),
    "03": ("compiled", None, [(65, 65, None)]),
    "04": ("nothing_mapped", None, [(0, 9, 0)]),
    "05": ("failed", "unexplained", [(84, 84, 1)]),
    "06": ("compiled", None, [(57, 57, 1), (6, 6, 1)]),
    "07": ("failed", "large_activations", []),
    "08": ("failed", "dynamic_shapes", []),
    "09": ("failed", "op_version", []),
    "10": ("failed", "timeout", []),
}


@pytest.mark.real_data
def test_every_real_log(real_data):
    outputs = {path.name[:2]: parse_output(path.read_text()) for path in (real_data / "edgetpu/logs").iterdir()}
    assert {
        key: (output.outcome, output.cause, [(m.ops_mapped, m.ops_total, m.subgraphs) for m in output.models])
        for key, output in outputs.items()
    } == REAL_LOGS
    assert outputs["01"].models[0].to_json()["memory"] == {
        "on_chip_used_bytes": round(6.08 * 2**20),
        "on_chip_remaining_bytes": 0,
        "off_chip_used_bytes": round(1.70 * 2**20),
    }
