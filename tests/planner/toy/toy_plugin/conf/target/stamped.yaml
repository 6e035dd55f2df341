stamped:
  max_error: 1.0e-4
