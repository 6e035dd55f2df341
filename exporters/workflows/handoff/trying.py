"""Writes infer.py and a golden sample, and holds what the script prints to `predict`."""

import contextlib
import io
import json
import runpy
import shutil
import tempfile
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...data.audio import unfed_inputs
from ...data.photos import PORTRAIT, photo
from ...data.samples import example_inputs, read_samples
from ...engine.stage import Job
from ...inference.formats import STAGE_THREADS, open_runner
from ...inference.model import Model
from ...records.contract import TOKENIZER, Contract
from ...records.errors import NotRunnable, StageError
from ...records.files import digest_file, plain, read_record, write_json
from ...records.manifest import SCRIPT, Details
from ..release.golden_inputs import choose_inputs, measure_spread, save_golden, with_plain_kernels
from . import SPREADS, Shipped
from .script import write_script

_CROP = (100, 20, 340, 340)  # not square, so that the picture has to be fitted
_MOST_RESULTS = 5
_TEXT = "A good one"


def hand_off(job: Job, shipped: list[Shipped], golden_data: bool) -> None:
    folders = job.group("file")
    shipped = [item for item in shipped if not _is_in_segments(folders[item.file])]
    contracts = {item.file: Contract.read(folders[item.file] / "contract.json") for item in shipped}
    described = {item.file: _described(item, contracts[item.file], folders[item.file]) for item in shipped}
    (job.out / SCRIPT).write_bytes(write_script(described).encode())
    main, chosen, spreads = runpy.run_path(str(job.out / SCRIPT))["main"], None, {}
    # The first file that runs chooses the golden input for all, and an integer one needs the most telling.
    for item in sorted((item for item in shipped if item.format == "tflite"), key=lambda item: not item.is_integer):
        contract, folder = contracts[item.file], folders[item.file]
        sample = next(read_samples(job.inputs["samples"], contract), None)
        with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(NotRunnable):
            for file in folder.glob("beside/*.tflite"):
                shutil.copyfile(file, Path(scratch, file.name))
            shutil.copyfile(folder / "model.tflite", path := Path(scratch, item.file))
            if tokenizer := job.inputs["tokenizer"].read_bytes() if contract.text else b"":
                path.with_name(TOKENIZER).write_bytes(tokenizer)
            model = Model(open_runner("tflite", path, contract, STAGE_THREADS), tokenizer_json=tokenizer)
            _compare(main, model, path, sample or example_inputs(contract))
            if sample and item.has_golden:
                chosen = _golden_input(job, model, golden_data, item.is_integer) if chosen is None else chosen
            if chosen and item.has_golden:
                save_golden(job.out, item.label, contract, chosen, model.run)
                others = with_plain_kernels(path, contract)
                spreads[item.label] = measure_spread(model.run, contract, chosen, item.is_integer, others)
    write_json(job.out / SPREADS, spreads)


def _golden_input(job: Job, model: Model, golden_data: bool, is_integer: bool) -> list[list[np.ndarray]]:
    try:
        return choose_inputs(model.run, model.contract, job.inputs["samples"], 1, golden_data, is_integer)
    except StageError as error:  # unlike a release, a build can do without
        job.warnings.append(f"There is no golden sample for `{SCRIPT} --check`. {error}")
        return []


def _described(item: Shipped, contract: Contract, folder: Path) -> dict[str, Any]:
    """The contract, with the digest of each file, and what `--check` looks up."""
    described = plain(contract) | {"target": item.target, "golden": item.label}
    for piece in filter(None, (described["front"], described["tail"])):
        piece["digest"] = digest_file(folder / "beside" / piece["file"])
    return described | {"digest": digest_file(folder / "model.tflite")}


def _is_in_segments(folder: Path) -> bool:
    report = read_record(folder / "details.json", Details).edgetpu if (folder / "details.json").exists() else None
    return bool(report and len(report["segments"]) > 1)


def _compare(main: Callable[[list[str]], int], model: Model, path: Path, sample: list[np.ndarray]) -> None:
    contract = model.contract
    if "function" not in (contract.decoder or {}) and (given := _sample_for_predict(contract, path.parent)):
        found = model.predict(given, min_score=0, max_results=_MOST_RESULTS)
        wanted = {key: values[0] for key, values in found.items()}
        words = [given, *["--min-score=0"] * bool(contract.preprocessing), f"--max-results={_MOST_RESULTS}"]
    else:
        wanted = {f"output_{position}": output for position, output in enumerate(model.run(sample))}
        words = [str(path.with_name(f"{position}.npy")) for position in range(len(sample))]
        for file, array in zip(words, sample, strict=True):
            np.save(file, array)
    with contextlib.redirect_stdout(printed := io.StringIO()):
        status = main([str(path), *words, f"--threads={STAGE_THREADS}"])
    result = {} if status else json.loads(printed.getvalue())
    if differing := [key for key in wanted if key not in result or not _is_same(wanted[key], result[key])]:
        raise StageError(
            f"For {path.name}, {SCRIPT} does not give edgebake's own {differing[0]}. This is a fault in edgebake: "
            "report it, and run the file with edgebake.load meanwhile."
        )


def _sample_for_predict(contract: Contract, folder: Path) -> str | None:
    """Returns a text, or the name of a picture or a sound that it has written, if the model takes one."""
    if contract.text:
        return _TEXT
    if (audio := contract.audio) and not unfed_inputs(contract):
        with wave.open(name := str(folder / "sound.wav"), "wb") as file:  # at another rate, so it has to be resampled
            file.setparams((1, 2, 2 * audio.sample_rate, 0, "NONE", ""))
            file.writeframes(np.random.default_rng(0).integers(-9000, 9000, 3 * audio.hop, np.int16).tobytes())
        return name
    if contract.preprocessing and len(contract.inputs) == 1:
        Image.open(photo(PORTRAIT)).crop(_CROP).save(name := str(folder / "picture.bmp"))
        return name
    return None


def _is_same(wanted: np.ndarray, printed: object) -> bool:
    found = np.array(printed, wanted.dtype)
    return found.size == wanted.size and np.array_equal(found.reshape(wanted.shape), wanted, equal_nan=True)
