# Pixels in -1..1, as for models from TensorFlow.
divisor: 255
mean: [0.5]
std: [0.5]
