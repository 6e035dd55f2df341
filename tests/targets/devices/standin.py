"""A stand-in for edgetpu_compiler, which cannot be had where the tests run.

It takes the real flags, prints in the real format and writes files that hold an `edgetpu-custom-op`, but it compiles
nothing. `put_on_path` installs it behind a shell wrapper, as the real one is. Behaviours:

    full          maps every op                     partial       maps the first half of the ops
    nothing       "succeeds" and maps no op         search        fails once, and succeeds under --search_delegate
    large         fails on large activations        timeout       fails on its own time limit
    crash         dies of a signal                  hang          never ends, and starts a child that never ends
    no_file       "succeeds" and writes nothing     truncated     "succeeds" and writes half a file
    unchanged     claims every op, maps none        last_fails    the last segment fails, and it exits with 0
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

VERSION = "16.0.384591198"


@dataclass
class StandIn:
    path: Path

    @property
    def calls(self):
        """The arguments of each run, other than --version."""
        record = self.path.with_name("calls.jsonl")
        return [json.loads(line) for line in record.read_text().splitlines()] if record.exists() else []

    @property
    def pids(self):
        """The processes of a `hang`, once they have all started."""
        record = self.path.with_name("pids")
        return [int(pid) for pid in record.read_text().split()] if record.exists() else []


def write(folder, behaviour="full", version=VERSION):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "edgetpu_compiler"
    command = shlex.join([sys.executable, "-P", __file__, str(folder), behaviour, version])
    path.write_text(
        f'#!/bin/sh\nif [ "$1" = --version ]; then echo "Edge TPU Compiler version {version}"; exit; fi\n'
        f'{command} "$@"\n'
    )
    path.chmod(0o755)
    return StandIn(path)


def put_on_path(folder, monkeypatch, behaviour="full", version=VERSION):
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return write(folder, behaviour, version)


def _read(path):
    """LiteRT's own objects for the file, so that the stand-in shares no mistake with edgebake's reader and writer."""
    from ai_edge_litert import schema_py_generated as schema

    return schema, schema.ModelT.InitFromPackedBuf(Path(path).read_bytes(), 0)


def op_names(path):
    schema, model = _read(path)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    return [names[model.operatorCodes[op.opcodeIndex].builtinCode] for op in model.subgraphs[0].operators]


def fused(path, count):
    """The file's bytes, with one Edge TPU op in place of the first `count` ops."""
    import flatbuffers

    schema, model = _read(path)
    main, custom = model.subgraphs[0], schema.BuiltinOperator.CUSTOM
    taken, rest = main.operators[:count], main.operators[count:]
    needed = {*main.outputs, *(tensor for op in rest for tensor in op.inputs)}
    results = [tensor for op in taken for tensor in op.outputs if tensor in needed]
    main.operators = [schema.OperatorT(len(model.operatorCodes), main.inputs, results), *rest]
    model.operatorCodes.append(schema.OperatorCodeT(custom, "edgetpu-custom-op", 1, custom))
    model.signatureDefs = model.metadata = None  # the real compiler drops these
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _emit(source, stem, args, behaviour, banner):
    names, output = op_names(source), Path(args.out_dir, f"{stem}_edgetpu.tflite")
    count = {"nothing": 0, "partial": len(names) // 2, "search": len(names) - 1}.get(behaviour, len(names))
    content = fused(source, count) if count and behaviour != "unchanged" else Path(source).read_bytes()
    if behaviour != "no_file":
        output.write_bytes(content[:40] if behaviour == "truncated" else content)

    statuses = ["Mapped to Edge TPU"] * count + ["Operation not supported"] * (len(names) - count)
    rows = [f"{op:<31}{n:<11}{status}" for (op, status), n in Counter(zip(names, statuses, strict=True)).items()]
    table = "\n".join([f"\n{'Operator':<31}{'Count':<11}Status\n", *rows])
    output.with_suffix(".log").write_text(f"{banner}\nInput: {source}\nOutput: {output}\n{table}\n")
    print(f"\nInput model: {source}\nInput size: 1.00KiB\nOutput model: {output}\nOutput size: 1.00KiB")
    print(f"On-chip memory used for caching model parameters: {'2.50KiB' if count else '0.00B'}")
    print("On-chip memory remaining for caching model parameters: 7.50MiB")
    print("Off-chip memory used for streaming uncached model parameters: 0.00B")
    print(f"Number of Edge TPU subgraphs: {min(count, 1)}\nTotal number of operations: {len(names)}")
    print(f"Operation log: {output.with_suffix('.log')}")
    if count < len(names):
        print(f"\nNumber of operations that will run on Edge TPU: {count}")
        print(f"Number of operations that will run on CPU: {len(names) - count}")
    print(table if args.show_operations else "See the operation log file for individual operation details.")


def _parse(argv):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("models", nargs="+")
    parser.add_argument("-o", "--out_dir", default=".")
    for short, flag in (("-s", "show_operations"), ("-d", "search_delegate"), ("-a", "enable_multiple_subgraphs")):
        parser.add_argument(short, f"--{flag}", action="store_true")
    numbers = {"m": ("min_runtime_version", 14), "k": ("delegate_search_step", 1), "t": ("timeout_sec", 180)}
    for short, (flag, default) in {**numbers, "n": ("num_segments", 1)}.items():
        parser.add_argument(f"-{short}", f"--{flag}", type=int, default=default)
    return parser.parse_args(argv)


def main(folder, behaviour, version, *argv):
    args, banner = _parse(argv), f"Edge TPU Compiler version {version}"
    with Path(folder, "calls.jsonl").open("a") as record:
        record.write(json.dumps(argv) + "\n")
    timer = f"Started a compilation timeout timer of {args.timeout_sec} seconds."
    too_large = f"{timer}\nCompilation failed: Compilation failed due to large activation tensors in model."
    print(banner, flush=True)
    if behaviour == "hang":
        child = subprocess.Popen(["sleep", "120"])
        Path(folder, "pids").write_text(f"{os.getpid()} {child.pid}")
        time.sleep(120)
    if behaviour == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if behaviour == "timeout":
        print(f"{timer}\nCompilation timeout. This is usually caused by large activations.\nCompilation failed! ")
        return 1
    if behaviour in ("large", "search"):
        print(f"{too_large}\nCompilation failed! ")
        if behaviour == "large" or not args.search_delegate:
            return 1
        print("Try to compile segment with 1 ops")

    for segment in range(args.num_segments):
        if behaviour == "last_fails" and segment == args.num_segments - 1:
            print(f"{too_large}\nCompilation failed! ")
            break
        print(f"{timer}\n\nModel{'s' * (len(args.models) > 1)} compiled successfully in {os.getpid()} ms.")
        suffix = f"_segment_{segment}_of_{args.num_segments}" if args.num_segments > 1 else ""
        for model in args.models:
            _emit(model, Path(model).stem + suffix, args, behaviour, banner)
        print("Compilation child process completed within timeout period.\nCompilation succeeded! ")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
