"""Arm's Ethos-U compiler. Nothing is imported here, so that planning can use `options` at no cost."""
