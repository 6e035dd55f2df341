"""Drives edgetpu_compiler, and believes its files rather than its verdict."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ...compiler.tflite.reader import read
from ...records.devices import EdgeTpuReport
from ...records.errors import InputError, StageError
from ..devices.process import Finished, run_group
from .compiled import is_compiled
from .locate import Compiler
from .options import CompilerOptions
from .output import CAUSES, Summary, combine, parse_output


@dataclass(frozen=True)
class Compilation:
    files: list[Path]  # the model, or its segments in order
    co_compiled: list[Path]  # in the order of options.co_compile
    report: EdgeTpuReport
    output: str  # what the compiler printed


def compile_model(compiler: Compiler, model: Path, out: Path, options: CompilerOptions) -> Compilation:
    """Writes the compiled files into `out`. A run that maps nothing returns, with a `mapped_share` of 0."""
    sources = [model, *map(Path, options.co_compile)]
    for source in sources:
        if is_compiled(read(source)):
            raise InputError(f"{source} is already compiled for the Edge TPU. Name the INT8 file it was made from.")
    stems = _distinct_stems(sources)
    segments = [f"{stems[0]}_segment_{index}_of_{options.segments}" for index in range(options.segments)]
    own = segments if options.segments > 1 else stems[:1]
    names = [f"{stem}_edgetpu.tflite" for stem in (*own, *stems[1:])]

    # A fresh folder, so that no earlier run's file can pass for this one's.
    with tempfile.TemporaryDirectory(prefix="edgebake-edgetpu-") as scratch:
        folder = Path(scratch)
        (folder / "in").mkdir()
        (folder / "out").mkdir()
        inputs = [f"in/{stem}.tflite" for stem in stems]
        for source, name in zip(sources, inputs, strict=True):
            shutil.copyfile(source, folder / name)
        run = run_group([str(compiler.path), "--out_dir", "out", *options.flags(), *inputs], folder, options.deadline)
        summaries = _summaries(run, options, len(names))
        for name, summary in zip(names, summaries, strict=True):
            _check_result(folder / "out" / name, summary, run)
        out.mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copyfile(folder / "out" / name, out / name)

    count = len(own)
    report: EdgeTpuReport = {
        "compiler_version": compiler.version,
        **combine(summaries[:count]),
        "segments": [summary.to_json() for summary in summaries[:count]] if count > 1 else [],
        "co_compiled": [summary.to_json() for summary in summaries[count:]],
    }
    files = [out / name for name in names]
    return Compilation(files[:count], files[count:], report, run.output)


def _distinct_stems(sources: list[Path]) -> list[str]:
    """The compiler names each result after its input, so equal names would overwrite each other."""
    stems: list[str] = []
    for source in sources:
        stem = source.stem
        while stem in stems:
            stem = f"{stem}_{len(stems)}"
        stems.append(stem)
    return stems


def _summaries(run: Finished, options: CompilerOptions, expected: int) -> list[Summary]:
    if run.status is None:
        raise _failure(
            f"was stopped after {options.deadline:g} s. Raise edgetpu.deadline. With edgetpu.search_delegate, a larger "
            "edgetpu.search_step also saves time.",
            run,
        )
    printed = parse_output(run.output)
    if run.status or printed.cause:
        cause = printed.cause or "unexplained"
        if cause == "unexplained" and not 0 <= run.status <= 128:  # a signal, seen directly or through a shell
            cause = "crash"
        raise _failure(f"failed (exit status {run.status}). {CAUSES[cause][1]}", run)
    if len(printed.models) != expected:
        raise _failure(f"reported {len(printed.models)} compiled models, but {expected} were expected.", run)
    return printed.models


def _check_result(path: Path, summary: Summary, run: Finished) -> None:
    if not path.is_file():
        raise _failure(f"reported success but did not write {path.name}. Check the free disk space.", run)
    if (log := path.with_suffix(".log")).is_file():
        for logged in parse_output(log.read_text(errors="replace")).models:
            summary.rows = logged.rows or summary.rows
    try:
        has_partition = is_compiled(read(path))
    except InputError as error:
        raise _failure(
            f"wrote a {path.name} that is not a whole TFLite model. Check the free disk space.", run
        ) from error
    if summary.ops_mapped and not has_partition:
        raise _failure(f"reported {summary.ops_mapped} mapped ops, but {path.name} has no Edge TPU op.", run)


def _failure(problem: str, run: Finished) -> StageError:
    return StageError(f"The Edge TPU compiler {problem}\nIts output ends:\n{run.tail()}")
