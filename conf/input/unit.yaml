# Pixels in 0..1.
divisor: 255
mean: [0.0]
std: [1.0]
