import numpy as np


def same_belief(outputs, original):
    """The probability mass that both models give to the same classes."""
    powers = [np.exp(logits - logits.max()) for logits in (outputs[0], original[0])]
    return np.minimum(*(values / values.sum() for values in powers)).sum()
