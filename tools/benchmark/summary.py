"""A job's table, and edgebake against the best of its peers on every job."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tools.benchmark.processes import Cost
from tools.benchmark.results import markdown

COLD, AGAIN, FAST = "edgebake", "edgebake, again", "edgebake from ONNX, `quant=fast`"


@dataclass
class Row:
    name: str
    cost: Cost | None = None  # the float model has none, and nor has what failed
    is_peer: bool = False
    from_onnx: bool = False
    size: int | None = None
    latency_ms: float | None = None
    runtime: str = "LiteRT"
    scores: dict[str, float] = field(default_factory=dict)
    error: str | None = None


def job_table(rows: list[Row]) -> str:
    """Ratios are to the first row that was timed."""
    first, metrics = next(row for row in rows if row.cost), list(rows[0].scores)
    assert first.cost
    lines = []
    for row in rows:
        cells = ["fails" if row.error else "", "", "", "", ""]
        if cost := row.cost:
            cells[0] = f"{cost.seconds:.1f} s ({cost.seconds / first.cost.seconds:.3g}x)"
            cells[1] = f"{cost.cpu_seconds:.1f} s"
            cells[2] = f"{cost.peak_bytes / 1e9:.2f} GB ({cost.peak_bytes / first.cost.peak_bytes:.2f}x)"
        if row.size and row.latency_ms and first.latency_ms:
            beside = f"{row.latency_ms / first.latency_ms:.2f}x" if row.runtime == first.runtime else row.runtime
            cells[3:] = f"{row.size / 1e6:.2f} MB", f"{row.latency_ms:.1f} ms ({beside})"
        lines.append([row.name, *cells, *(f"{row.scores[m]:.1f}" if m in row.scores else "" for m in metrics)])
    table = markdown(["Build", "Wall time", "CPU time", "Peak memory", "Size", "Latency", *metrics], lines)
    return "\n\n".join([table, *(f"{row.name}: {row.error}" for row in rows if row.error)])


def overview(jobs: dict[str, list[Row]]) -> str:
    lines = [[what, job, *rest] for job, rows in jobs.items() for what, *rest in _comparisons(rows)]
    return markdown(["edgebake", "Job", "Against", "Ratio"], sorted(lines, key=lambda line: line[0]))


def _comparisons(rows: list[Row]) -> Iterator[tuple[str, str, str]]:
    costs = {row.name: row.cost for row in rows if row.cost}
    named, peers = {row.name: row for row in rows}, [row for row in rows if row.is_peer and row.cost]
    if COLD not in costs:
        first, *others = costs
        yield from (
            ("Cost of growth", f"{n} to {first}", f"{costs[n].seconds / costs[first].seconds:.2f}") for n in others
        )
        return
    cold = costs[COLD]
    for peer in peers:
        yield "As fast as", peer.name, f"{costs[peer.name].seconds / cold.seconds:.2f}x"
    if FAST in costs and (rivals := [peer for peer in peers if peer.from_onnx]):
        fastest = min(rivals, key=lambda peer: costs[peer.name].seconds)
        scores = "; ".join(f"{m} {named[FAST].scores[m]:.1f} to {value:.1f}" for m, value in fastest.scores.items())
        ratio = costs[fastest.name].seconds / costs[FAST].seconds
        yield "As fast with `quant=fast` as", f"{fastest.name}, the fastest from ONNX", f"{ratio:.2f}x ({scores})"
    if AGAIN in costs:
        yield "Nothing changed", "its cold build", f"{costs[AGAIN].seconds / cold.seconds:.1%}"
    if peers:
        leanest = min(peers, key=lambda peer: costs[peer.name].peak_bytes)
        yield "Peak memory", f"{leanest.name}, the leanest", f"{cold.peak_bytes / costs[leanest.name].peak_bytes:.2f}x"
    files = [(peer.latency_ms, peer.name) for peer in peers if peer.latency_ms and peer.runtime == named[COLD].runtime]
    if files and (latency := named[COLD].latency_ms):
        yield "Latency", f"{min(files)[1]}, the quickest TFLite file", f"{latency / min(files)[0]:.2f}x"
