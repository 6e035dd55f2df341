# Pixels in 0..255.
divisor: 1
mean: [0.0]
std: [1.0]
