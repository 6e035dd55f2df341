"""Takes a float graph from the lowering to the form in which it is written."""

from ...records.devices import Change
from ..ir.graph import Graph
from .base import run
from .fusing import FUSIONS
from .padding import absorb_pad, choose_padding
from .patterns import PATTERNS
from .peephole import peephole_pass
from .simplifying import SIMPLIFICATIONS

# Equal ops are merged before a fusion makes them differ, and patterns are matched before a layer takes in a part.
OPTIMIZATIONS = (
    peephole_pass("simplify", SIMPLIFICATIONS),
    peephole_pass("fuse", (*SIMPLIFICATIONS, *PATTERNS, *FUSIONS, absorb_pad)),
)
merge_equal_pads = peephole_pass("merge_equal_pads", ())


def optimize(graph: Graph) -> list[Change]:
    """Folds and fuses what can be, and chooses the padding. Returns what it changed."""
    return run([*OPTIMIZATIONS, choose_padding, merge_equal_pads], graph)
