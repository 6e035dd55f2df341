"""The model as a C array, and a header with all that firmware has to know about it.

The user's text goes into the header only as escaped string literals.
"""

import hashlib
import shutil
from collections.abc import Iterable, Iterator

from ....compiler.ir.graph import Graph
from ....compiler.ir.values import Value
from ....compiler.tflite.reader import from_bytes
from ....engine.stage import Job
from ....records.contract import Contract, Preprocessing
from ....records.devices import MicroReport
from ....records.files import read_record
from ....records.manifest import Details
from .support import resolver_method

_BYTES_PER_LINE, _DIGEST_DIGITS = 16, 12
_PLAIN_BYTES = frozenset(range(32, 127)) - set(b'"\\?')  # two question marks would start a trigraph
_SOURCE = """#include "{name}.h"

/* Define this to put the array into a section of your own. */
#ifndef {upper}_DATA_ATTRIBUTE
#define {upper}_DATA_ATTRIBUTE
#endif

#ifdef __cplusplus
alignas(16)
#else
_Alignas(16)
#endif
const unsigned char {name}_data[] {upper}_DATA_ATTRIBUTE = {{
{rows}
}};
const unsigned int {name}_size = {size};
"""
_HEADER = """/* A model for TFLite Micro. Compile {name}.c with your program, and then:
 *
 *   alignas(16) static uint8_t arena[{upper}_ARENA_SIZE];
 *   static tflite::MicroMutableOpResolver<{upper}_OP_COUNT> resolver;
 *   {name}_add_ops(resolver);
 *   static tflite::MicroInterpreter interpreter(tflite::GetModel({name}_data), resolver, arena, sizeof arena);
 *   interpreter.AllocateTensors();
 */
#ifndef {upper}_H
#define {upper}_H

#include <stdbool.h>
#include <stdint.h>

{constants}

#ifdef __cplusplus
extern "C" {{
#endif
extern const unsigned char {name}_data[];
extern const unsigned int {name}_size;
#ifdef __cplusplus
}}

template <typename Resolver>
void {name}_add_ops(Resolver& resolver) {{
{ops}
}}
#endif

#endif
"""


def write_source(job: Job, name: str, version: str | None) -> None:
    """Copies the artifact, and writes NAME.c and NAME.h beside it. The version is by default the file's digest."""
    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    content, details = (job.out / "model.tflite").read_bytes(), read_record(job.out / "details.json", Details)
    (folder := job.out / "beside").mkdir(exist_ok=True)
    (folder / f"{name}.c").write_bytes(array_source(name, content).encode())
    contract = Contract.read(job.out / "contract.json")
    (folder / f"{name}.h").write_bytes(header(name, version, content, contract, details).encode())


def array_source(name: str, content: bytes) -> str:
    """The text of the .c file."""
    lines = (content[start : start + _BYTES_PER_LINE] for start in range(0, len(content), _BYTES_PER_LINE))
    rows = "\n".join(f"  0x{line.hex(' ').replace(' ', ', 0x')}," for line in lines)
    return _SOURCE.format(name=name, upper=name.upper(), rows=rows, size=len(content))


def header(name: str, version: str | None, content: bytes, contract: Contract, details: Details) -> str:
    """The text of the .h file, which is valid C11 and C++11."""
    assert details.micro
    digest, used = hashlib.sha256(content).hexdigest(), details.micro["ops"]
    sections: list[Iterable[str]] = [
        _defines(name, version=version or digest[:_DIGEST_DIGITS], sha256=digest, op_count=len(used)),
        _arena(name, details.micro),
        _ethos_u(name, details),
        *_tensors(name, from_bytes(content), contract),
        _pixels(name, contract.preprocessing),
        _labels(name, contract.labels or []),
    ]
    return _HEADER.format(
        name=name,
        upper=name.upper(),
        constants="\n\n".join(filter(None, map("\n".join, sections))),
        ops="\n".join(f"  resolver.{resolver_method(op)}();" for op in used),
    )


def _literal(value: str | float) -> str:
    if isinstance(value, str):
        content = value.encode(errors="replace")
        return '"' + "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in content) + '"'
    text = f"{value:#.9g}f" if isinstance(value, float) else str(int(value))  # nine digits give any float32 exactly
    return f"({text})" if value < 0 else text


def _defines(prefix: str, **constants: str | float) -> list[str]:
    return [f"#define {prefix.upper()}_{key.upper()} {_literal(value)}" for key, value in constants.items()]


def _array(kind: str, name: str, items: Iterable[str | float]) -> str:
    return f"static const {kind} {name}[] = {{{', '.join(map(_literal, items))}}};"


def _arena(name: str, report: MicroReport) -> Iterator[str]:
    if not (arena := report["arena_bytes"]):
        yield f"/* The arena was not measured. Define {name.upper()}_ARENA_SIZE from interpreter.arena_used_bytes(). */"
        return
    yield "/* The first size is enough for the reference kernels and for CMSIS-NN. The others are for one of them. */"
    yield from _defines(name, arena_size=arena)
    yield from _defines(f"{name}_arena_size", **report["arena_by_kernels"])


def _ethos_u(name: str, details: Details) -> Iterator[str]:
    if not (vela := details.vela) or not details.micro:
        return
    if fast := details.micro["fast_memory_bytes"]:
        yield "/* Give ethosu_init() FAST_MEMORY_SIZE bytes of the NPU's dedicated SRAM. The arena may be in DRAM."
        yield " * Without fast memory, the NPU uses room that the arena has for it, if its SRAM port can reach that. */"
    else:
        yield "/* Put the arena into SRAM, and give ethosu_init() no fast memory. */"
    if vela["memory"].get("on_chip_flash_bytes"):  # Vela's name for weights that it reads through the SRAM's port
        yield f"/* Put {name}_data into SRAM too, with {name.upper()}_DATA_ATTRIBUTE. */"
    yield from _defines(name, accelerator=vela["accelerator"], memory_mode=vela["memory_mode"], fast_memory_size=fast)


def _tensors(name: str, graph: Graph, contract: Contract) -> Iterator[list[str]]:
    """A section for each input and each output, in the interpreter's order."""
    counts = _defines(name, input_count=len(graph.inputs), output_count=len(graph.outputs))
    yield ["/* A real value is (stored - ZERO_POINT) * SCALE. SIZE counts elements. */", *counts]
    outputs = [tensor.name for tensor in contract.outputs]
    for position, (value, tensor) in enumerate(zip(graph.inputs, contract.inputs, strict=True)):
        lines = _tensor(prefix := f"{name}_input_{position}", tensor.name, value)
        if (source := contract.state.get(tensor.name)) in outputs:
            lines += _defines(prefix, state_output=outputs.index(source))
        yield lines
    for position, (value, own) in enumerate(zip(graph.outputs, outputs, strict=True)):
        yield _tensor(f"{name}_output_{position}", own, value)


def _tensor(prefix: str, name: str, value: Value) -> list[str]:
    scale, zero_point = (found.scale, found.zero_point) if (found := value.quantization) else (1.0, 0)
    sizes = {f"dim_{axis}": size for axis, size in enumerate(value.shape)}
    kind = {"float32": "float", "bool": "bool"}.get(value.dtype, f"{value.dtype}_t")
    return [
        *_defines(prefix, name=name, scale=scale, zero_point=zero_point, size=value.size, rank=value.rank, **sizes),
        f"typedef {kind} {prefix}_t;",
        *([_array("int", f"{prefix}_shape", value.shape)] if value.rank else []),  # C has no empty arrays
    ]


def _pixels(name: str, how: Preprocessing | None) -> Iterator[str]:
    if not how:
        return
    yield "/* The first input's real values are (pixel / DIVISOR - mean[channel]) / std[channel]. */"
    yield from _defines(f"{name}_pixel", divisor=float(how.divisor), is_bgr=how.bgr)
    for key, values in {"mean": [0] if how.folded else how.mean, "std": [1] if how.folded else how.std}.items():
        yield _array("float", f"{name}_pixel_{key}", map(float, list(values) * (how.channels // len(values))))


def _labels(name: str, labels: list[str]) -> Iterator[str]:
    yield from _defines(name, label_count=len(labels))
    if labels:
        yield f"static const char* const {name}_labels[] = {{"
        yield from (f"  {_literal(label)}," for label in labels)
        yield "};"
