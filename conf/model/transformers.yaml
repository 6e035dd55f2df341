kind: transformers
