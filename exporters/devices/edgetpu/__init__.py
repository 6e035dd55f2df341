"""The Edge TPU. Nothing is imported here, so that planning can use `locate` and `options` at no cost."""
