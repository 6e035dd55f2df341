"""Which evaluation samples count towards a verdict, and whether they are enough for one."""

from collections.abc import Iterator

from ..data.selection import FEWEST_HELD_OUT
from ..engine.stage import Job
from ..records.files import read_record
from ..records.samples import SAMPLE_PHOTOS, SampleIndex, SampleKind
from ..records.verdict import Doubt, DoubtCause, Measurements

_FEWEST_IN_FLOAT = 8  # a file that has to match the original on every sample needs fewer than one that may round


def calibrated(index: SampleIndex, job: Job) -> set[int]:
    """The positions of the samples that also set the file's ranges, whatever they were called there."""
    if "calibration" not in job.inputs:
        return set()
    digests = {sample.digest for sample in read_record(job.inputs["calibration"], SampleIndex).samples}
    return {position for position, sample in enumerate(index.samples) if sample.digest in digests}


def left_out(index: SampleIndex, job: Job) -> set[int]:
    """Those would flatter the file. But if there are no others, they can still show that it fails."""
    seen = calibrated(index, job)
    return seen if len(seen) < len(index.samples) else set()


def sample_doubts(index: SampleIndex, seen: set[int], measured: Measurements, is_float: bool) -> Iterator[Doubt]:
    """Why passing every check on these samples would prove too little. `seen` are those that calibrated."""
    distinct = {sample.digest for position, sample in enumerate(index.samples) if position not in seen}
    fewest = _FEWEST_IN_FLOAT if is_float else FEWEST_HELD_OUT
    if index.origin == SAMPLE_PHOTOS:
        reason = "Outputs were compared only on the sample photos. Evaluate on your own, with eval.path=FOLDER."
        yield Doubt(DoubtCause.sample_photos, reason)
    elif index.origin == SampleKind.noise:
        reason = "There are no samples, so outputs were compared only on noise. Name real ones with eval.path=PATH."
        yield Doubt(DoubtCause.samples, reason)
    elif len(distinct) < fewest:
        repeats = len(index.samples) - len(seen) - len(distinct)
        why = f" {len(seen)} more were used for calibration." * bool(seen) + f" {repeats} are repeats." * bool(repeats)
        remedy = f"Name at least {fewest} different ones with eval.path=PATH"
        remedy += f", or {2 * fewest} with calibration.path=PATH." if index.origin.startswith("calibration") else "."
        yield Doubt(
            DoubtCause.samples, f"Too few samples could be used for the comparison: {len(distinct)}.{why} {remedy}"
        )
    elif index.are_alike or not measured.responds:
        what = "The samples are all alike" if index.are_alike else "The original gives the same output for every sample"
        yield Doubt(DoubtCause.samples, f"{what}, so the comparison proves little. Name others with eval.path=PATH.")
    elif not measured.fires and not is_float:
        reason = (
            "The original finds too little in these samples for a comparison: nearly all of its scores are low. "
            "Name samples that show what it was trained to find, with eval.path=PATH."
        )
        yield Doubt(DoubtCause.samples, reason)
