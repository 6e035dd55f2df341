import tracemalloc

import numpy as np
import pytest

from edgebake.data.arrays import count_rows, read_rows
from edgebake.records.errors import InputError

SAMPLES = np.arange(4 * 2 * 3, dtype=np.float32).reshape(4, 2, 3)
INPUT = {"x": [1, 2, 3]}


def test_rows_run_across_files_of_every_kind(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(SAMPLES))
    np.save(tmp_path / "b.npy", (SAMPLES[:, None] + 1).astype(">f4"))
    np.savez_compressed(tmp_path / "c.npz", images=SAMPLES + 2, labels=np.arange(4), rate=16000)
    files, rows = sorted(tmp_path.iterdir()), [11, 8, 1, 3, 4, 9]
    assert count_rows(files) == 12
    for row, (read,) in zip(rows, read_rows(files, rows, INPUT), strict=True):
        np.testing.assert_array_equal(read, SAMPLES[None, row % 4] + row // 4, strict=True)


def test_inputs_match_by_name_or_position(tmp_path):
    np.savez(tmp_path / "a.npz", ids=np.arange(4, dtype=np.int16), x=SAMPLES)
    np.savez(tmp_path / "b.npz", SAMPLES, np.arange(4, dtype=np.int16))
    for path in tmp_path.iterdir():
        ((x, ids),) = read_rows([path], [2], INPUT | {"ids": [1]})
        assert (x.tolist(), ids.tolist(), ids.dtype) == (SAMPLES[2:3].tolist(), [2], np.int16)


def test_a_plain_number_serves_every_row(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=SAMPLES, rate=16000)
    assert [rate.tolist() for _, rate in read_rows([path], [0, 3], INPUT | {"rate": []})] == [16000] * 2
    with pytest.raises(InputError, match=r"input 'rate' takes \[1, 2\]"):
        list(read_rows([path], [0], INPUT | {"rate": [1, 2]}))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"x": SAMPLES.transpose(0, 2, 1)},
            r"each sample in it is \[3, 2\], but input 'x' takes \[1, 2, 3\].*another order",
        ),
        ({"x": SAMPLES[0]}, "single sample"),
        ({"x": SAMPLES[:0]}, "no rows"),
        ({"x": SAMPLES + np.inf}, "row 0 holds NaN or infinity"),
        ({"x": SAMPLES.astype(object)}, "object values"),
        ({"a": SAMPLES, "b": SAMPLES}, "holds a, b, but the model's inputs are x"),
    ],
)
def test_bad_arrays_are_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz.*{message}"):
        list(read_rows([tmp_path / "bad.npz"], [0], INPUT))


@pytest.mark.parametrize(("name", "save"), [("cut.npy", np.save), ("cut.npz", np.savez)])
@pytest.mark.parametrize("length", [0, 20, -4])
def test_truncated_files_are_named(name, save, length, tmp_path):
    save(path := tmp_path / name, SAMPLES)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=name):
        list(read_rows([path], range(4), INPUT))


def test_memory_stays_flat(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", np.zeros((500, 10_000), np.float32))
    tracemalloc.start()
    count = sum(1 for _ in read_rows([tmp_path / "a.npz"], range(500), {"x": [1, 10_000]}))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 500
    assert peak < 1_000_000
