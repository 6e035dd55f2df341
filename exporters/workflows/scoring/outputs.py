"""Pairs the original's outputs with a file's, by name where it has those, and otherwise by their values."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...config.sections import ScoredFile
from ...inference.decoding.activations import sigmoid, softmax
from ...inference.runtimes.runner import decode_output
from ...records.contract import Contract, Tensor
from ...records.errors import InputError
from .coordinates import pixel_factors
from .likeness import Likeness
from .ports import as_in_file, layouts, listed, paired_by_name, unusual_layouts
from .stages import Port

CLEAR_LEAD = math.log(2)  # a reading is told from another if that has twice its error
_IMPOSSIBLE = 1e6
Results = list[dict[str, np.ndarray]]  # for each sample, the file's outputs as it has them


@dataclass(frozen=True, eq=False)
class Match:
    """One way to read one of the original's outputs from the file."""

    position: int  # in the file
    tensor: Tensor
    shape: list[int] | None  # the original's, if the file has other axes of size 1
    factors: np.ndarray | None
    values: list[np.ndarray]  # on each sample, as the original would give them
    likeness: Likeness

    @property
    def cost(self) -> float:
        """Readings that do not match are all as bad, so that the plainest is taken and not the luckiest."""
        return min(math.log(self.likeness.error), -0.01) if self.likeness.matches else 0


class OutputPairing:
    """The best reading of a file's results. `want` has the original's values, by output and sample."""

    def __init__(
        self, source: Contract, ports: list[Port], stated: ScoredFile, want: list[list[np.ndarray]], results: Results
    ) -> None:
        self._source, self._want, self._results, self._transposed = source, want, results, stated.transposed
        self.ports = [Port(replace(p.tensor, shape=list(results[0][p.tensor.name].shape)), p.names) for p in ports]
        self.named = paired_by_name(source.source_outputs, self.ports, stated.outputs, "verify.file.outputs")
        free = [at for at in range(len(ports)) if at not in self.named.values()]
        self._options = [
            [match for at in ([self.named[n]] if n in self.named else free) for match in self._matches(n, at)]
            for n in range(len(want))
        ]
        self.chosen = self._cheapest() or []

    @property
    def error(self) -> float:
        """The mean logarithm of the outputs' errors."""
        return float(np.mean([math.log(match.likeness.error) for match in self.chosen])) if self.chosen else math.inf

    @property
    def matches(self) -> bool:
        return any(match.likeness.matches for match in self.chosen)

    def require_clear(self) -> None:
        """Refuses a file that lacks an output, or whose outputs can be read in two ways that fit about as well."""
        sides = f"The original gives {listed(self._source.source_outputs)}, and the file {listed(self.ports)}."
        if not self.chosen:
            raise InputError(
                f"The file's outputs are not the original's. {sides} Export it without added or removed "
                "post-processing, or end the recipe's model where the file ends, with model.outputs or model.factory."
            )
        for position, match in enumerate(self.chosen):
            self._require_same_quantity(position, match)
            rival = self._cheapest(without=match) if match.likeness.matches else None
            if not rival or sum(m.cost for m in rival) - sum(m.cost for m in self.chosen) >= CLEAR_LEAD:
                continue
            if not all(map(np.array_equal, rival[position].values, match.values)):
                raise InputError(
                    f"The samples do not show how to read {match.tensor.name} from the file: two ways fit about as "
                    f"well. {sides} Say which is which with verify.file.outputs={{ORIGINAL:FILE}}, and whether axes of "
                    "equal size have changed places with verify.file.transposed."
                )

    def lookalike(self, position: int) -> str | None:
        """Returns the name of another output of the file that does match this one of the original."""
        others = (at for at in range(len(self.ports)) if at != self.chosen[position].position)
        found = (at for at in others if any(match.likeness.matches for match in self._matches(position, at)))
        return next((self.ports[at].names[0] for at in found), None)

    def _matches(self, position: int, at: int) -> list[Match]:
        original, port, want = self._source.source_outputs[position], self.ports[at], self._want[position]
        usual, found = layouts(original, port.tensor.shape, self._transposed), []
        for axes in usual or unusual_layouts(original, port.tensor.shape):
            tensor = as_in_file(original, port, axes)
            shape = None if tensor.source_shape == original.shape else original.shape
            values = [decode_output(result[port.tensor.name], tensor) for result in self._results]
            values = values if shape is None else [array.reshape(shape) for array in values]
            if (factors := pixel_factors(self._source, original, want, values)) is not None:
                values = [array * factors for array in values]
            found.append(Match(at, tensor, shape, factors, values, Likeness.of(want, values)))
        return [match for match in found if usual or match.likeness.matches]

    def _cheapest(self, without: Match | None = None) -> list[Match] | None:
        """Gives each of the original's outputs one of the file's. Where values do not decide, the order does."""
        costs, best = np.full((len(self._options), len(self.ports)), _IMPOSSIBLE), {}
        for position, options in enumerate(self._options):
            for match in (match for match in options if match is not without):
                if (cost := match.cost + 1e-6 * (match.position - position) ** 2) < costs[position, match.position]:
                    costs[position, match.position], best[position, match.position] = cost, match
        pairs = list(zip(*linear_sum_assignment(costs), strict=True))
        is_whole = len(pairs) == len(self._options) and all(pair in best for pair in pairs)
        return [best[pair] for pair in pairs] if is_whole else None

    def _require_same_quantity(self, position: int, match: Match) -> None:
        """Refuses an output that may be sound, but cannot be compared. Calling it broken would be a wrong verdict."""
        original, want, name = self._source.source_outputs[position], self._want[position], match.tensor.name
        if match.likeness.error < 0.1 or "float" not in original.dtype or original.varies or not original.shape:
            return
        if match.tensor.dtype in ("int8", "uint8") and not match.tensor.scale:
            raise InputError(
                f"The file gives {name} as {match.tensor.dtype}, and does not say what those integers stand for. "
                "Export it with a float or a quantized output."
            )
        axis = -1 if original.channel_axis is None else original.channel_axis
        for kind, function in {"softmax": lambda array: softmax(array, axis=axis), "sigmoid": sigmoid}.items():
            for owner, before, after in (("file", want, match.values), ("original", match.values, want)):
                applied = Likeness.of(after, [function(array.astype(np.float32)) for array in before])
                if applied.distance < 0.1 and applied.error < 0.1 and np.ptp(np.concatenate(after)):
                    raise InputError(
                        f"Only the {owner} ends {name} with a {kind}, so their values cannot be compared. Export the "
                        "file again, or make the recipe's model end alike, with model.outputs or model.factory."
                    )
