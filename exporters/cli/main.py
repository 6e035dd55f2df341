"""The `edgebake` command."""

import argparse
import atexit
import gc
import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Sequence

from ..records.errors import EdgebakeError, InputError, suggest

COMMANDS = {
    "build": "convert and quantize a model, and compare each file with the original",
    "plan": "show what would run, what is cached, and why",
    "tune": "search for the smallest or fastest INT8 build that is accurate enough",
    "explain": "show where a quantized model loses accuracy",
    "inspect": "show a .tflite file's inputs, outputs and ops, or whether an ONNX file will convert",
    "score": "compare a .tflite or ONNX file that another tool made with the original model",
    "release": "build, and pack the files into a versioned bundle if every check passes",
    "diff": "compare two builds or releases: what changed, and what it did to size, speed and accuracy",
    "verify": "check that the files of a bundle or an output folder are intact, and run them",
    "masks": "turn COCO or LVIS instances into semantic masks",
    "doctor": "show which tools are installed, and whether their versions work together",
    "cache": "show the cache's size, or remove old entries from it",
    "install": "fetch the Edge TPU compiler",
}
_USAGE = """usage: edgebake COMMAND [--help] ...

Converts a trained model for edge devices, and checks every file against the original.
Try: edgebake build recipe=demo
"""
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # CI cancels with it
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name that the locale cannot spell is no reason to fail
            # Into a file or a CI log, Windows would write a code page from before Unicode.
            stream.reconfigure(encoding="utf-8" if os.name == "nt" else None, errors="backslashreplace")
    try:
        return _dispatch(words)
    except KeyboardInterrupt:
        print("Interrupted. Finished stages are cached, so the same command continues from there.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # such as into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (EdgebakeError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        if "--json" in words:
            status = "invalid" if isinstance(error, InputError) else "error"
            print(json.dumps({"status": status, "stages": [], "errors": [str(error)]}, indent=2))
        return error.exit_status if isinstance(error, EdgebakeError) else 1


def _dispatch(words: list[str]) -> int:
    if words == ["--version"]:
        from importlib import metadata

        print(f"edgebake {metadata.version('edgebake')}")
        return 0
    if not words or words[0] in ("-h", "--help"):
        print(_USAGE)
        print("\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items()))
        return 0 if words else InputError.exit_status
    if words[0] not in COMMANDS:
        raise InputError(f"There is no command '{words[0]}'. {suggest(words[0], COMMANDS)}")
    gc.set_threshold(200_000)  # much of a short run is imports, which leave no garbage
    atexit.register(gc.freeze)  # so Python need not look for any as it ends
    command = importlib.import_module(f"edgebake.cli.{words[0]}")
    parser = argparse.ArgumentParser(f"edgebake {words[0]}", description=COMMANDS[words[0]])
    command.add_arguments(parser)
    if {"-h", "--help"} & set(words) and hasattr(command, "more_help"):
        parser.epilog, parser.formatter_class = command.more_help(words[1:]), argparse.RawDescriptionHelpFormatter
    return command.run(parser.parse_intermixed_args(words[1:]))
