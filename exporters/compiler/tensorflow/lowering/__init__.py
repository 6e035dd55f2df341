"""The layout repair: TensorFlow tensors that carry their axis order, so that no op has to guess it from a shape."""
