import numpy as np
import pytest
import soundfile

from edgebake.config.schema import Recipe
from edgebake.config.sections import Input
from edgebake.data import audio
from edgebake.data.audio import read_sound, window_inputs, window_starts
from edgebake.data.audio_samples import sound_samples
from edgebake.data.discovery import discover
from edgebake.engine.graph import Graph
from edgebake.engine.stage import Job
from edgebake.planner.datasets import plan_samples
from edgebake.records.contract import Audio, Tensor
from edgebake.records.errors import InputError
from edgebake.sources.describe import describe_inputs
from tests.data.files import put

MONO = Audio(16000, 400, 400)


def tone(hertz, rate, seconds=0.1):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def contract(shape, *others, dtype="float32", **settings):
    return describe_inputs([Tensor("x", shape, dtype), *others], {}, Input(**{"sample_rate": 16000} | settings))


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "gains"),
    [
        ("a.wav", "PCM_16", 16000, [1]),
        ("a.wav", "PCM_U8", 8000, [1]),
        ("a.WAV", "PCM_24", 44100, [1.5, 0.5]),
        ("a.wav", "FLOAT", 48000, [3, 0, 0, 1, 1, 1]),
        ("a.wav", "ULAW", 8000, [1]),
        ("a.flac", "PCM_24", 22050, [1, 1]),
    ],
)
def test_any_rate_channels_and_sample_type_give_the_same_sound(name, subtype, rate, gains, tmp_path):
    too_high = tone(10000, rate) / 4 * (rate > 20000)  # without a low-pass filter, it would fold down to 6 kHz
    soundfile.write(tmp_path / name, (tone(440, rate) + too_high)[:, None] * gains, rate, subtype)

    wave = read_sound(tmp_path / name, MONO)

    assert (wave.shape, wave.dtype) == ((1600, 1), np.float32)
    np.testing.assert_allclose(wave[200:-200, 0], tone(440, 16000)[200:-200], atol=0.02)


def test_what_is_no_usable_sound_is_refused(tmp_path, monkeypatch):
    put(tmp_path, {"text.wav": "hello", "pointer.wav": "version https://git-lfs.github.com/spec/v1"})
    for name, wave in {"empty": [], "nan": [np.nan], "six": np.zeros((9, 6)), "long": np.zeros(999)}.items():
        soundfile.write(tmp_path / f"{name}.wav", wave, 16000, "FLOAT")
    monkeypatch.setattr(audio, "MAX_SOUND_VALUES", 1000)
    messages = {"text": "Save it as WAV", "pointer": "Git LFS", "gone": "No such file", "empty": "is empty"}

    for name, message in (messages | {"nan": "NaN", "six": "6 channels", "long": "shorter parts"}).items():
        with pytest.raises(InputError, match=message):
            read_sound(tmp_path / f"{name}.wav", Audio(16000, 400, 400, channel_count=2))


def test_windows_cover_the_sound_and_a_stream_starts_in_silence():
    model, wave = contract([1, 4], Tensor("sr", [], "int64"), hop=3), np.arange(1.0, 9)[:, None]

    def windows(is_stream):
        return [window_inputs(wave, at, model)["x"][0].tolist() for at in window_starts(8, model.audio, is_stream)]

    assert windows(False) == [[1, 2, 3, 4], [4, 5, 6, 7], [7, 8, 0, 0]]
    assert windows(True) == [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 0]]
    assert window_inputs(wave, 0, model)["sr"] == 16000


def test_the_layouts_and_types_of_a_waveform():
    wave = np.array([[0.25, -0.25], [0.5, -0.5], [1, -1]])

    assert window_inputs(wave, 0, contract([1, 2, 3]))["x"].tolist() == [wave.T.tolist()]
    assert window_inputs(wave, 0, contract([3, 2], channels=2))["x"].tolist() == wave.tolist()
    assert window_inputs(wave[:, :1], 0, contract([1, 3, 1], dtype="int16"))["x"].ravel().tolist() == [
        8192,
        16384,
        32767,
    ]


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ([1, 49, 10, 1], {}, "give the samples as arrays"),
        ([2, 16000], {}, "input.channels=2"),
        ([1, 400], {"length": 512}, "Drop input.length"),
        ([1, 400], {"hop": 401}, "would skip"),
        ([1, 400], {"sample_rate": None, "length": 400}, "set input.sample_rate"),
    ],
)
def test_a_model_that_takes_no_such_waveform_is_refused(shape, settings, message):
    with pytest.raises(InputError, match=message):
        contract(shape, **settings)


def drawn(folder, model):
    """The names of the samples that calibrate, and of those that are held out."""
    recipe = Recipe()
    recipe.calibration.path, recipe.input.sample_rate = str(folder), 16000
    calibration, sets = plan_samples(recipe, Graph())
    jobs = [(Job(own.files, folder), own.choice) for own in (calibration, *sets.values())]
    return [[sample.name for sample, _ in sound_samples(job, model, choice)] for job, choice in jobs]


def test_whole_files_are_held_out_or_else_windows_of_the_only_one(tmp_path):
    put(tmp_path, {"several/cover.png": None, "one/.keep": ""})
    for name, frames in {"several/a": 100, "several/b": 599, "several/c": 600, "several/d": 400, "one/a": 4000}.items():
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(frames), 16000)
    several, one = (drawn(tmp_path / name, contract([1, 400])) for name in ("several", "one"))

    assert sorted(several[0] + several[1]) == [
        f"{n}.wav, from {s} s" for n, s in zip("abccd", [0, 0, 0, 0.025, 0], strict=True)
    ]
    assert not {name[0] for name in several[0]} & {name[0] for name in several[1]}
    assert (len(one[0]), len({*one[0], *one[1]})) == (5, 10)
    assert discover(tmp_path / "several", split="val").kind == "images"
    with pytest.raises(InputError, match=r"sample rate is not set.*input\.sample_rate=16000"):
        drawn(tmp_path / "one", contract([1, 400], sample_rate=None))
    with pytest.raises(InputError, match=r"model\.state=\{memory:OUTPUT\}"):
        drawn(tmp_path / "one", contract([1, 400], Tensor("memory", [1, 8])))
