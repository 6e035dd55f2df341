"""Joins a file's verdict on the board to its verdict on this machine. It passes only if it passes on both."""

import msgspec
from msgspec.structs import replace

from ...engine.scheduler import Scheduler
from ...planner.plan import Deliverable
from ...records.board import Board
from ...records.verdict import (
    LATENCY_GATE,
    ON_BOARD,
    CheckResult,
    DeviceVerdict,
    Doubt,
    DoubtCause,
    RunTimes,
    Verdict,
    VerdictCheck,
    VerdictStatus,
)

_THERE = "On the board: "
_NOT_REACHED = "The file was not checked on the board. Fix the board's error and build again, or drop device.python."
_NOT_TFLITE = "A board runs only TFLite files, for its CPU or one Edge TPU, so this file was not sent there."


def whole_verdict(item: Deliverable, run: Scheduler) -> Verdict:
    """Returns a deliverable's verdict, with that of the board if the recipe has one."""
    local = run.read(item.verdict / "verdict.json", Verdict)
    if not item.pipeline.recipe.device.python:
        return local
    from ...evaluation.gates import skipped  # it imports NumPy, which a build with nothing to do does without

    if not item.on_board:
        return replace(local, checks=[*local.checks, skipped("board", _NOT_TFLITE)])
    if item.on_board.verdict not in run.entries:
        return _in_doubt(local, _NOT_REACHED)
    device = _device_verdict(item, run)
    if device.status == VerdictStatus.not_run:
        return replace(_in_doubt(local, f"{_THERE}{device.reason}"), device=device)
    if item.built.cannot_run and device.sets:  # the local figures are only those of its CPU twin
        return replace(_judged_on_board(item, run), device=device)
    return _joined(local, device)


def _judged_on_board(item: Deliverable, run: Scheduler) -> Verdict:
    assert item.on_board
    return run.read(item.on_board.verdict / "verdict.json", Verdict)


def _device_verdict(item: Deliverable, run: Scheduler) -> DeviceVerdict:
    assert item.on_board
    board, timed = run.read(item.on_board.board / "board.json", Board), item.on_board.latency
    times = run.read(timed / "latency.json", RunTimes) if timed and timed in run.entries else RunTimes(None, None)
    return DeviceVerdict(
        **msgspec.structs.asdict(replace(_judged_on_board(item, run), runtime=board.runtime)),
        name=board.name,
        threads=item.pipeline.recipe.latency.threads,
        latency_ms=times.median_ms,
        latency_range_ms=times.range_ms,
        memory_bytes=times.memory_bytes,
    )


def _joined(local: Verdict, device: DeviceVerdict) -> Verdict:
    """Keeps the local figures, and adds the board's latency and whatever the board alone fails or leaves in doubt."""
    known = {(check.name, check.status, check.doubt) for check in local.checks}
    new = [check for check in device.checks if (check.name, check.status, check.doubt) not in known]
    checks = [check for check in new if check.kind == LATENCY_GATE]
    checks += [_of_board(c) for c in new if c not in checks and (c.doubt or c.status == CheckResult.failed)]
    failures = [str(check.reason) for check in checks if check.status == CheckResult.failed]
    # A doubt about the samples is the same on both machines, and one about a check has been weighed above.
    of_checks = [check.reason for check in device.checks]
    doubts = [Doubt(check.doubt, str(check.reason)) for check in checks if check.doubt]
    doubts += [
        Doubt(d.cause, _THERE + d.text) for d in device.doubts if d not in local.doubts and d.text not in of_checks
    ]
    warnings = [_THERE + text for text in device.warnings if text not in local.warnings]
    return replace(_with(local, checks, failures, doubts), warnings=local.warnings + warnings, device=device)


def _of_board(check: VerdictCheck) -> VerdictCheck:
    name = check.name.removesuffix(":rest")
    return replace(check, name=name + ON_BOARD + check.name.removeprefix(name), reason=f"{_THERE}{check.reason}")


def _in_doubt(local: Verdict, reason: str) -> Verdict:
    """A file that was not run here either has nothing more to lose."""
    from ...evaluation.gates import skipped, undecided

    if local.status == VerdictStatus.not_run:
        return replace(local, checks=[*local.checks, skipped("board", reason)])
    return _with(local, [undecided("board", reason, cause=DoubtCause.unknown)], [], [Doubt(DoubtCause.unknown, reason)])


def _with(local: Verdict, checks: list[VerdictCheck], failures: list[str], doubts: list[Doubt]) -> Verdict:
    verdict = replace(local, checks=local.checks + checks, failures=local.failures + failures)
    verdict.doubts = local.doubts + doubts
    if verdict.failures:
        verdict.status, verdict.reason = VerdictStatus.failed, verdict.failures[0]
    elif verdict.doubts and local.status == VerdictStatus.passed:
        verdict.status, verdict.reason = VerdictStatus.unverified, verdict.doubts[0].text
    return verdict
