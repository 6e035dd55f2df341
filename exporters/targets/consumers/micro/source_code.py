"""The model as a C array, and a header with all that a sketch needs. No text of the user's goes into either."""

from pathlib import Path

from ....records.contract import Contract
from ....records.devices import MicroReport
from .support import resolver_method

_BYTES_PER_LINE = 16
_SOURCE = """#include "{name}.h"

#ifdef __cplusplus
alignas(16)
#else
_Alignas(16)
#endif
const unsigned char {name}_data[] = {{
{rows}
}};
const unsigned int {name}_size = {size};
"""
_HEADER = """/* {name}.tflite for TFLite Micro. Compile {name}.c with your program, and then:
 *
 *   alignas(16) static uint8_t arena[{upper}_ARENA_SIZE];
 *   static tflite::MicroMutableOpResolver<{upper}_OP_COUNT> resolver;
 *   {name}_add_ops(resolver);
 *   static tflite::MicroInterpreter interpreter(tflite::GetModel({name}_data), resolver, arena, sizeof arena);
 *   interpreter.AllocateTensors();
 *
 * A value is (stored - zero point) * scale.
{tensors}
 */
#ifndef {upper}_H
#define {upper}_H

{arena}
#define {upper}_OP_COUNT {count}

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
_MEASURED = """/* Measured with the reference kernels on a 64-bit host. Optimized kernels may ask for more. */
#define {upper}_ARENA_SIZE {size}"""
_NOT_MEASURED = "/* The arena was not measured. Define {upper}_ARENA_SIZE from interpreter.arena_used_bytes(). */"


def write_source(folder: Path, name: str, model: bytes, contract: Contract, report: MicroReport) -> None:
    lines = (model[start : start + _BYTES_PER_LINE] for start in range(0, len(model), _BYTES_PER_LINE))
    rows = "\n".join(f"  0x{line.hex(' ').replace(' ', ', 0x')}," for line in lines)
    (folder / f"{name}.c").write_text(_SOURCE.format(name=name, rows=rows, size=len(model)))
    tensors = [
        f" * {side} {index}: {tensor.dtype} {tensor.shape}"
        + (f", scale {tensor.scale:.9g}, zero point {tensor.zero_point}" if tensor.scale else "")
        for side, listed in (("Input", contract.inputs), ("Output", contract.outputs))
        for index, tensor in enumerate(listed)
    ]
    header = _HEADER.format(
        name=name,
        upper=name.upper(),
        tensors="\n".join(tensors),
        arena=(_MEASURED if report["arena_bytes"] else _NOT_MEASURED).format(
            upper=name.upper(), size=report["arena_bytes"]
        ),
        count=len(report["ops"]),
        ops="\n".join(f"  resolver.{resolver_method(op)}();" for op in report["ops"]),
    )
    (folder / f"{name}.h").write_text(header)
