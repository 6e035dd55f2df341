"""From a model's output tensors to predictions."""
