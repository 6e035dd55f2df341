"""Task metrics, and the accumulators that carry them."""
