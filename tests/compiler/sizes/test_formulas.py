import json
import operator
import random

import numpy as np
import pytest

from edgebake.compiler.ir.dims import (
    Symbolic,
    evaluated,
    example_of,
    from_formula,
    larger,
    sliced_length,
    smaller,
    to_formula,
)

H, W = Symbolic("h", 20), Symbolic("w", 13)


def test_a_formula_in_its_one_spelling_computes_what_was_written():
    chance, sizes = random.Random(0), np.random.default_rng(0).integers(1, 300, (2, 200))
    steps = [(f, f) for f in (operator.add, operator.sub, operator.mul)] + [(larger, np.maximum), (smaller, np.minimum)]
    for _ in range(150):
        known = [(H, sizes[0]), (W, sizes[1])]
        for _ in range(5):
            (a, x), number = chance.choice(known), chance.choice([-3, 1, 2, 3, 4, 6])
            if chance.random() < 0.5:
                divide = chance.choice([operator.floordiv, operator.mod])
                known.append((divide(a, number), divide(x, number)))
            else:
                (ours, theirs), (b, y) = chance.choice(steps), chance.choice([*known[:2], (number, number)])
                known.append((ours(a, b), theirs(x, y)))
        for dim, wanted in known:
            stored = from_formula(json.loads(json.dumps(to_formula(dim))))
            assert stored == dim and example_of(stored) == evaluated(dim, example_of)
            np.testing.assert_array_equal(evaluated(stored, {H: sizes[0], W: sizes[1]}.__getitem__), wanted)


def test_sizes_are_equal_only_if_they_are_on_every_input():
    assert ((H - 1) // 2 + 1 - 1) // 2 + 1 == (H + 3) // 4
    assert 6 * (H // 2 - 1) * (W + 2) // (3 * (W + 2)) == 2 * (H // 2) - 2
    assert H != 20 and H // 2 * 2 != H and larger(H, 8) != H


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_slice_has_numpys_length(step):
    for start, stop in [(None, None), (2, None), (None, -3), (-25, None), (None, 25), (1, -1), (3, 30), (-2, 1)]:
        cut = slice(start, stop, step)
        for size in (size for size in range(8, 40) if range(size)[cut] and range(H.example)[cut]):
            assert evaluated(sliced_length(H, cut), lambda _, size=size: size) == len(range(size)[cut]), (cut, size)
