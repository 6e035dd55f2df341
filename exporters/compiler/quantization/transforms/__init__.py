"""The methods that lower a model's quantization error. The search decides which of them a model gets."""
