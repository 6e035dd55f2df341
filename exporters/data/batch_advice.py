"""What to tell someone who has pictures, and a model with a fixed batch of several."""

from ..records.contract import Tensor


def batch_of_pictures(tensor: Tensor) -> str | None:
    """Returns the cause and the remedy if the input is a batch of several pictures, and otherwise None."""
    shape = tensor.shape
    if len(shape) != 4 or shape[0] < 2 or not {shape[1], shape[3]} & {1, 3, 4}:
        return None
    one = str([1, *shape[1:]]).replace(" ", "")
    return (
        f"{tensor.name} {shape} takes a batch of {shape[0]} pictures, and edgebake prepares pictures for a batch of 1. "
        f"Build the model for one picture: set model.input_shapes=[{one}], or export it so if its file fixes that. "
        f"To keep the batch, give arrays of N x {' x '.join(map(str, shape))} that are prepared already."
    )
