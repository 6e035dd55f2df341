# Keep 99% of the original's metric.
keep: 0.99
