# One scale for each layer's weights, for hardware without per-channel scales.
granularity: tensor
