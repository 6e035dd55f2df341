"""Makes a model easy to quantize: where it is cut, how its channels are evened out, and what stays in float."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property

from ...engine.stage import Job
from ...records.contract import HeadForm
from ...records.files import write_json
from ...records.quantization import Adaptation, Cutting, Granularity, Precision, Quant, WeightRounding
from ..tflite.flatbuffer import Graph
from . import mixing, regions, statistics, weights
from .calibration import observe, observe_first
from .design import Precisions
from .equalization import Reaches, Strength, equalized, measure_reaches, uneven_gates
from .lanes import LANES
from .rules import choose_precisions, lacking_kernels, matched, require_kernels, without_kernel
from .subject import Subject
from .subset import FIRST, Calibration
from .trying import GAIN, Trials, decibels
from .writer import write

_STRENGTHS = {
    "equalize cautiously": Strength(1, 0.5, is_cautious=True),
    "equalize fully": Strength(1, 0.5),
    "equalize in part": Strength(0.7, 0.35),
}
_UNEVEN = 3  # from here on, a MUL before a SiLU or a hard-swish pays
_HOPELESS = 0.3  # with so much less error after a cut, evening out would not have saved the uncut file
_WORTH_A_CUT, _WORTH_FLOAT_UNASKED = 0.85, 0.5  # of the error without it


@dataclass(frozen=True)
class _Form:
    subject: Subject
    front: frozenset[int] = frozenset()
    tail: frozenset[int] = frozenset()
    in_float: frozenset[int] = frozenset()  # inside the file
    kinds: tuple[str, ...] = ()  # of the ops that were taken to float
    error: float = math.inf
    is_fine: bool = False  # whatever that error is


def adapt(job: Job, settings: Quant, cutting: Cutting, may_widen: bool) -> None:
    adapter = _Adapter(job, settings, cutting, may_widen)
    form, reason = adapter.chosen()
    graph, mixed = form.subject.graph, list[str]()
    ruled = {
        op.outputs[0] for rule in settings.rules if rule.precision == Precision.float32 for op in matched(graph, rule)
    }
    job.warnings += require_kernels(
        graph, form.front | form.tail | form.in_float | ruled, settings.allow_float or settings.mixed
    )
    if is_equalized := form.subject is not adapter.plain:
        (job.out / "model.tflite").write_bytes(form.subject.observed_graph.to_bytes())
        statistics.save(form.subject.observed, job.out / "statistics.bin")
        weights.save(form.subject.steps, job.out / "weights.bin")
    precisions = adapter.precisions(form)
    if settings.mixed and adapter.can_choose:
        design = form.subject.design(precisions, settings)
        fixed = {op.outputs[0] for rule in settings.rules for op in matched(graph, rule)}
        with adapter.trials.optional("mixed"):
            precisions, mixed = mixing.mixed(design, form.subject, adapter.calibration, adapter.trials, fixed)
    if form.kinds and not settings.mixed:
        job.warnings.append(
            f"In 8 bits the file would not pass, so the ops of its {' and '.join(form.kinds)} stay in float. "
            "quant.search=false keeps every op in integers."
        )
    mixed = [*form.kinds, *mixed]
    attempts = adapter.trials.attempts
    is_fine = form.is_fine or any(attempt.kept and attempt.sqnr_db >= adapter.trials.fine_db for attempt in attempts)
    adaptation = Adaptation(
        [*precisions.items()], sorted(form.front), sorted(form.tail), reason, is_equalized, mixed, attempts, is_fine
    )
    write_json(job.out / "adaptation.json", adaptation)


class _Adapter:
    def __init__(self, job: Job, settings: Quant, cutting: Cutting, may_widen: bool) -> None:
        self.plain, self._settings, self._may_widen = Subject.read(job), settings, may_widen
        graph, contract = self.plain.graph, self.plain.contract
        # Files pass tensors by name, so each output has to be a result of its own.
        has_own_outputs = len(graph.producers().keys() & graph.main.outputs) == len(graph.main.outputs)
        self._cutting = cutting if contract.head == HeadForm.original and has_own_outputs else Cutting.never
        self.calibration = Calibration(job, contract)
        self.trials = Trials(self.plain.observed_graph, contract, self.calibration, job.warnings)
        self.can_choose = self.calibration.has_aside and not self.plain.is_quantized_already
        self._front, self._tail = (frozenset(region) for region in (regions.front(graph), regions.tail(graph)))

    def chosen(self) -> tuple[_Form, str | None]:
        """With the reason for its cut. The file's interface changes only if the file would otherwise fail."""
        form, reason = self._necessary()
        cuts, kinds = self._cuts(form), self._kinds_to_widen()
        fault = self.trials.fault(self._written(form)) if cuts else None
        if not fault and not (kinds and self.trials.fault(self._written(form), for_any_role=True)):
            return self._evened(form), reason
        best = plain = self._measured(form, "plain")
        for name, cut in cuts.items() if fault else []:
            best = self._better(name, cut, best, _WORTH_A_CUT)
        for kind, ops in kinds.items():
            if self.trials.fault(self._written(best), for_any_role=True):
                wider = replace(best, in_float=best.in_float | ops - best.front - best.tail, kinds=(*best.kinds, kind))
                best = self._better(f"{kind} in float", wider, best, _WORTH_FLOAT_UNASKED)
        if best.error > _HOPELESS * plain.error:
            uncut = self._evened(plain)
            if best is plain or (
                uncut is not plain and not self.trials.fault(self._written(uncut), for_any_role=not fault)
            ):
                return uncut, reason
        if (best.front, best.tail) != (form.front, form.tail):
            why = f"uncut, the INT8 file would fail the check '{fault}'"
            reason = f"{reason}, and {why}" if reason else why
        return self._evened(best), reason

    def _necessary(self) -> tuple[_Form, str | None]:
        graph, settings = self.plain.graph, self._settings
        form = _Form(self.plain, in_float=self._tail if settings.float_tail else frozenset())
        lacking, reason = [], None
        if self._cutting == Cutting.always and regions.computes(graph, self._tail):
            form, reason = replace(form, tail=self._tail), "the recipe asks for it"
        if self._cutting != Cutting.never and not settings.allow_float:
            ruled = {op.outputs[0] for rule in settings.rules for op in matched(graph, rule)}
            ends = (self._front | self._tail) - form.tail - form.in_float - ruled
            lacking = [op for op in without_kernel(graph) if op.outputs[0] in ends]
        if any(op.outputs[0] in self._front for op in lacking):
            form = replace(form, front=self._front)
        if any(op.outputs[0] in self._tail for op in lacking):
            form = replace(form, tail=self._tail)
        return form, reason or (lacking_kernels(graph, lacking).rstrip(".") if lacking else None)

    def _cuts(self, form: _Form) -> dict[str, _Form]:
        if self._cutting == Cutting.never or self.plain.is_quantized_already:
            return {}
        graph, found = self.plain.graph, {}
        if not form.tail and regions.computes(graph, self._tail):
            found["cut the tail"] = form = replace(form, tail=self._tail)
        if not form.front and (regions.computes(graph, self._front) or regions.splits(graph, self._front)):
            found["cut the front too" if found else "cut the front"] = replace(form, front=self._front)
        return found

    def _kinds_to_widen(self) -> dict[str, frozenset[int]]:
        """What 8 bits cannot hold in many a recurrent model or transformer. It costs no multiply-adds."""
        is_open = self._settings.search and not self._settings.mixed and not self.plain.is_quantized_already
        if not (is_open and self._may_widen and self._cutting != Cutting.never):
            return {}
        return {kind: ops for kind, ops in mixing.kinds(self.plain.graph).items() if kind in ("gates", "normalization")}

    def _evened(self, form: _Form) -> _Form:
        settings = self._settings
        if settings.mixed and self.can_choose:
            form = self._with_float_kinds(self._measured(form, "plain"))
        searches = settings.equalize is None and settings.search and self.can_choose
        if self.plain.is_quantized_already or not (searches or settings.equalize):
            return form
        if (
            searches
            and self.trials.goes_by_leads
            and not settings.mixed
            and self.trials.keeps_leads(self._written(form))
        ):
            return replace(form, is_fine=True)
        if searches and decibels((form := self._measured(form, "plain")).error) >= self.trials.fine_db:
            return form
        graph, best = self.plain.observed_graph, form if searches else replace(form, error=math.inf)
        in_float = {result for result, precision in self.precisions(form).items() if precision == Precision.float32}
        for name, strength in list(_STRENGTHS.items())[: None if self.trials.is_cheap else 2]:
            with self.trials.optional("equalize"):
                gates = uneven_gates(graph, self._reaches, _UNEVEN)
                if found := equalized(graph, self._reaches, strength, in_float, gates):
                    best = self._better(name, self._on(form, *found), best)
            # Where it does nothing for a large model, more of it will not either.
            if not self.can_choose or (best is form and not self.trials.is_cheap):
                break
        return best

    def _with_float_kinds(self, form: _Form) -> _Form:
        for name, ops in mixing.kinds(self.plain.graph).items():
            if decibels(form.error) < mixing.ENOUGH_DB and not ops <= form.front | form.tail | form.in_float:
                more = replace(form, in_float=form.in_float | ops - form.front - form.tail, kinds=(*form.kinds, name))
                form = self._better(f"{name} in float", more, form, mixing.WORTH_FLOAT)
        return form

    @cached_property
    def _reaches(self) -> Reaches:
        return measure_reaches(self.plain.observed_graph, self.calibration.fitted(FIRST))

    def _on(self, form: _Form, graph: Graph, added: set[int]) -> _Form:
        """The same form of an equalized model. Each added MUL belongs where the op that it serves does."""
        subject = self._observed(graph)
        producers, consumers = graph.producers(), graph.consumers()
        front = {result for result in added if producers[producers[result].inputs[0]].outputs[0] in form.front}
        tail = {r for r in added - front if all(reader.outputs[0] in form.tail for reader in consumers[r])}
        return _Form(subject, form.front | front, form.tail | tail, form.in_float | added - front - tail, form.kinds)

    def _observed(self, graph: Graph) -> Subject:
        is_adaptive = self._settings.rounding == WeightRounding.adaptive
        per_channel = self._settings.granularity == Granularity.channel if is_adaptive else None
        with ThreadPoolExecutor(LANES) as threads:
            first = threads.submit(observe_first, graph, self.calibration.first(), per_channel)
            rest = threads.submit(observe, graph, self.calibration.rest())
        observed, steps = first.result()
        return Subject(graph, self.plain.contract, observed.merge(rest.result()), steps)

    def precisions(self, form: _Form) -> Precisions:
        chosen = choose_precisions(form.subject.graph, self._settings.rules, form.in_float)
        return chosen | dict.fromkeys(form.front | form.tail, Precision.float32)

    def _written(self, form: _Form) -> Graph:
        return write(form.subject.design(self.precisions(form), self._settings))

    def _measured(self, form: _Form, name: str) -> _Form:
        return form if form.error < math.inf else self._better(name, form, form)

    def _better(self, name: str, form: _Form, best: _Form, gain: float = GAIN) -> _Form:
        error = self.trials.measure(name, self._written(form), best.error, gain)
        return best if error is None else replace(form, error=error)
