"""A few calibration samples, for steps whose cost must not grow with the set."""

import numpy as np

from ...data.samples import read_samples
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.files import read_record
from ...records.samples import SampleIndex


def few_samples(job: Job, contract: Contract, count: int) -> list[list[np.ndarray]]:
    """As the float file takes them. Chosen and ordered by content, so that the order of the set does not matter."""
    digests = [sample.digest for sample in read_record(job.inputs["index"], SampleIndex).samples]
    wanted = sorted(set(digests))[:count]
    stream = zip(digests, read_samples(job.inputs["samples"], contract), strict=True)
    chosen = {digest: encode_inputs(sample, contract) for digest, sample in stream if digest in wanted}
    return [chosen[digest] for digest in wanted]
