"""The graph at the compiler's centre: typed values, ops that are close to TFLite's, and a builder."""
