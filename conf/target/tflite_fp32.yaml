tflite_fp32:
  max_error: 1.0e-4
