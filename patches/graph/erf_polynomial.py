"""erf(x) is tanh(x * P(x * x)) to within 2e-6, and TFLite has builtins for that."""

# A least-squares fit on 0..4, highest power first. Beyond 4, erf is 1 in float32.
POLYNOMIAL = (-3.139908e-06, 7.1889322e-05, -0.0005774393, -0.00024102343, 0.1027905, 1.128377)
LIMIT = 4.0
