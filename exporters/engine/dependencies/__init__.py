"""What stages turn out to depend on: watched in the worker, and asked again on reuse."""
