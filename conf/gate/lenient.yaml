# Keep 95% of the original's metric.
keep: 0.95
