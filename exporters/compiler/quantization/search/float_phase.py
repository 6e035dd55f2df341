"""The search's first phase: where the float model is cut, how its channels are equalized, and what stays in float."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

from ....engine.stage import Job
from ....records.contract import HeadForm
from ....records.quantization import Adaptation, Cutting, Precision, Quant, WeightRounding
from ...ir.graph import Graph
from ...ir.values import Value
from ..calibration import observe, observe_and_round
from ..integer_graph import quantize
from ..model import CalibratedModel
from ..precisions import Precisions, choose_precisions, lacking_kernels, require_kernels, ruled, without_kernel
from ..regions import Region, computes, front, splits, tail
from ..running import WORKERS
from ..samples import FIRST, CalibrationSet
from ..transforms.activation_equalization import Peaks, Strength, equalize_activations, measure_peaks, uneven_gates
from ..transforms.mixed_precision import float_layers, float_regions
from .trials import GAIN, Trials, decibels

_STRENGTHS = {
    "equalize cautiously": Strength(1, 0.5, is_cautious=True),
    "equalize fully": Strength(1, 0.5),
    "equalize in part": Strength(0.7, 0.35),
}
_UNEVEN = 3  # from here on, a MUL before a SiLU or a hard-swish pays
_HOPELESS = 0.3  # with so much less error after a cut, equalizing would not have saved the uncut file
_WORTH_A_CUT, _WORTH_FLOAT, _WORTH_FLOAT_UNASKED = 0.85, 0.93, 0.5  # of the error without it
_ENOUGH_DB = 40  # mixed precision stops here


@dataclass(frozen=True)
class _Candidate:
    model: CalibratedModel
    front: Region = Region()
    tail: Region = Region()
    in_float: Region = Region()  # inside the file
    float_names: tuple[str, ...] = ()  # of the regions that were taken to float
    error: float = math.inf
    is_fine: bool = False  # whatever that error is

    def with_float(self, name: str, region: Region) -> "_Candidate":
        in_float = self.in_float | region - self.front - self.tail
        return replace(self, in_float=in_float, float_names=(*self.float_names, name))

    def precisions(self, settings: Quant) -> Precisions:
        chosen = choose_precisions(self.model.graph, settings.rules, self.in_float)
        return chosen | dict.fromkeys(self.front | self.tail, Precision.float32)


class FloatSearch:
    """Decides all that comes before the ranges. The file's interface changes only if the file would otherwise fail."""

    def __init__(self, job: Job, settings: Quant, cutting: Cutting, may_widen: bool) -> None:
        self._job, self._plain, self._settings, self._may_widen = job, CalibratedModel.read(job), settings, may_widen
        graph, contract = self._plain.graph, self._plain.contract
        # Files pass tensors by name, so each output has to be a result of its own.
        has_own_outputs = len(graph.producers().keys() & graph.outputs) == len(graph.outputs)
        self._cutting = cutting if contract.head == HeadForm.original and has_own_outputs else Cutting.never
        self._samples = CalibrationSet(job, contract)
        self._trials = Trials(self._plain.reference, contract, self._samples, job.warnings)
        self._can_choose = self._samples.has_held_out and not self._plain.is_quantized_already
        self._front, self._tail = front(graph), tail(graph)

    def run(self) -> Adaptation:
        """Returns the decisions. If they include equalizing, it saves the equalized model in the job's folder."""
        (best, reason), settings, trials = self._choose(), self._settings, self._trials
        float_rules = [rule for rule in settings.rules if rule.precision == Precision.float32]
        excused = best.front | best.tail | best.in_float | ruled(best.model.graph, float_rules)
        self._job.warnings += require_kernels(best.model.graph, excused, settings.allow_float or settings.mixed)
        if is_equalized := best.model is not self._plain:
            best.model.save(self._job.out)
        precisions, layers = best.precisions(settings), list[str]()
        if settings.mixed and self._can_choose:
            with trials.optional("mixed"):
                precisions, layers = self._with_float_layers(best.model, precisions)
        if best.float_names and not settings.mixed:
            self._job.warnings.append(
                f"In 8 bits the file would not pass, so the ops of its {' and '.join(best.float_names)} stay in float. "
                "quant.search=false keeps every op in integers."
            )
        is_fine = best.is_fine or any(attempt.kept and attempt.sqnr_db >= trials.fine_db for attempt in trials.attempts)
        by_id = [(result.id, precision) for result, precision in precisions.items()]
        first, last = (sorted(result.id for result in region) for region in (best.front, best.tail))
        mixed = [*best.float_names, *layers]
        return Adaptation(by_id, first, last, reason, is_equalized, mixed, trials.attempts, is_fine)

    def _choose(self) -> tuple[_Candidate, str | None]:
        """The best candidate, and the reason for its cut."""
        start, reason = self._required()
        cuts, rescues = self._cuts(start), self._rescues()
        fault = self._fault(start, for_any_role=False) if cuts else None
        if not fault and not (rescues and self._fault(start)):
            return self._equalized(start), reason
        best = plain = self._measured(start)
        for name, cut in cuts.items() if fault else []:
            best = self._better(name, cut, best, _WORTH_A_CUT)
        for name, region in rescues.items():
            if self._fault(best):
                best = self._better(f"{name} in float", best.with_float(name, region), best, _WORTH_FLOAT_UNASKED)
        if best.error > _HOPELESS * plain.error:
            uncut = self._equalized(plain)
            if best is plain or (uncut is not plain and not self._fault(uncut, for_any_role=not fault)):
                return uncut, reason
        if (best.front, best.tail) != (start.front, start.tail):
            why = f"uncut, the INT8 file would fail the check '{fault}'"
            reason = f"{reason}, and {why}" if reason else why
        return self._equalized(best), reason

    def _required(self) -> tuple[_Candidate, str | None]:
        """The candidate with only those cuts that the recipe asks for or a missing kernel forces, and their reason."""
        graph, settings = self._plain.graph, self._settings
        start = _Candidate(self._plain, in_float=self._tail if settings.float_tail else Region())
        lacking, reason = [], None
        if self._cutting == Cutting.always and computes(graph, self._tail):
            start, reason = replace(start, tail=self._tail), "the recipe asks for it"
        if self._cutting != Cutting.never and not settings.allow_float:
            ends = (self._front | self._tail) - start.tail - start.in_float - ruled(graph, settings.rules)
            lacking = [op for op in without_kernel(graph) if op.result in ends]
        if any(op.result in self._front for op in lacking):
            start = replace(start, front=self._front)
        if any(op.result in self._tail for op in lacking):
            start = replace(start, tail=self._tail)
        return start, reason or (lacking_kernels(lacking).rstrip(".") if lacking else None)

    def _cuts(self, start: _Candidate) -> dict[str, _Candidate]:
        if self._cutting == Cutting.never or self._plain.is_quantized_already:
            return {}
        graph, found = self._plain.graph, {}
        if not start.tail and computes(graph, self._tail):
            found["cut the tail"] = start = replace(start, tail=self._tail)
        if not start.front and (computes(graph, self._front) or splits(graph, self._front)):
            found["cut the front too" if found else "cut the front"] = replace(start, front=self._front)
        return found

    def _rescues(self) -> dict[str, Region]:
        """The regions that 8 bits cannot hold in many a recurrent model or transformer."""
        is_open = self._settings.search and not self._settings.mixed and not self._plain.is_quantized_already
        regions = float_regions(self._plain.graph) if is_open and self._may_widen and self._cutting != "never" else {}
        return {name: region for name, region in regions.items() if name in ("gates", "normalization")}

    def _equalized(self, start: _Candidate) -> _Candidate:
        settings, trials = self._settings, self._trials
        if settings.mixed and self._can_choose:
            start = self._with_float_regions(self._measured(start))
        searches = settings.equalize is None and settings.search and self._can_choose
        if self._plain.is_quantized_already or not (searches or settings.equalize):
            return start
        if searches and trials.goes_by_margins and not settings.mixed and trials.keeps_margins(self._quantized(start)):
            return replace(start, is_fine=True)
        if searches and decibels((start := self._measured(start)).error) >= trials.fine_db:
            return start
        graph, best = self._plain.observed_graph, start if searches else replace(start, error=math.inf)
        in_float = {result for result, own in start.precisions(settings).items() if own == Precision.float32}
        for name, strength in list(_STRENGTHS.items())[: None if trials.is_cheap else 2]:
            with trials.optional("equalize"):
                gated = uneven_gates(graph, self._peaks, _UNEVEN)
                if found := equalize_activations(graph, self._peaks, strength, in_float, gated):
                    best = self._better(name, self._carried_over(start, *found), best)
            # Where it does nothing for a large model, more of it will not either.
            if not self._can_choose or (best is start and not trials.is_cheap):
                break
        return best

    @cached_property
    def _peaks(self) -> Peaks:
        return measure_peaks(self._plain.observed_graph, self._samples.fitted(FIRST))

    def _carried_over(self, start: _Candidate, graph: Graph, added: set[Value]) -> _Candidate:
        """Calibrates an equalized graph, and gives it the same regions. An added MUL joins the op that it serves."""
        granularity = self._settings.granularity if self._settings.rounding == WeightRounding.adaptive else None
        with ThreadPoolExecutor(WORKERS) as threads:
            first = threads.submit(observe_and_round, graph, self._samples.first(), granularity)
            rest = threads.submit(observe, graph, self._samples.rest())
        (statistics, rounded), producers, consumers = first.result(), graph.producers(), graph.consumers()
        model = CalibratedModel(graph, self._plain.contract, statistics.merge(rest.result()), rounded)
        early = {result for result in added if producers[producers[result].x].result in start.front}
        late = {result for result in added - early if all(op.result in start.tail for op in consumers[result])}
        in_float = start.in_float | added - early - late
        return _Candidate(model, start.front | early, start.tail | late, in_float, start.float_names)

    def _with_float_regions(self, best: _Candidate) -> _Candidate:
        for name, region in float_regions(self._plain.graph).items():
            if decibels(best.error) < _ENOUGH_DB and not region <= best.front | best.tail | best.in_float:
                best = self._better(f"{name} in float", best.with_float(name, region), best, _WORTH_FLOAT)
        return best

    def _with_float_layers(self, model: CalibratedModel, precisions: Precisions) -> tuple[Precisions, list[str]]:
        """The precisions with the most sensitive layers in float, and the names of those."""
        scheme, fixed = model.scheme(precisions, self._settings), ruled(model.graph, self._settings.rules)
        trials, chosen = self._trials, list[str]()
        least = trials.measure("before mixing", quantized := quantize(scheme)) or 0
        candidates = float_layers(scheme, quantized, self._samples, fixed, trials.is_cheap)
        for share, floated, names in candidates if decibels(least) < _ENOUGH_DB else ():
            if names != chosen and decibels(least) < _ENOUGH_DB:
                mixed = replace(scheme, precisions=scheme.precisions | dict.fromkeys(floated, Precision.float32))
                name = f"{len(names)} layers in float, within {share:.0%} of the multiply-adds"
                if (error := trials.measure(name, quantize(mixed), least, _WORTH_FLOAT)) is not None:
                    precisions, chosen, least = mixed.precisions, names, error
        return precisions, chosen

    def _quantized(self, candidate: _Candidate) -> Graph:
        return quantize(candidate.model.scheme(candidate.precisions(self._settings), self._settings))

    def _fault(self, candidate: _Candidate, for_any_role: bool = True) -> str | None:
        return self._trials.fault(self._quantized(candidate), for_any_role=for_any_role)

    def _measured(self, candidate: _Candidate) -> _Candidate:
        return candidate if candidate.error < math.inf else self._better("plain", candidate, candidate)

    def _better(self, name: str, candidate: _Candidate, best: _Candidate, gain: float = GAIN) -> _Candidate:
        error = self._trials.measure(name, self._quantized(candidate), best.error, gain)
        return best if error is None else replace(candidate, error=error)
