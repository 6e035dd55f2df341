"""ONNX rewrites, one per file. `rewrite(graph)` changes a graphsurgeon graph in place and says whether it did."""
