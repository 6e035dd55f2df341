tflite_fp16:
  min_sqnr_db: 25
  min_agreement: 0.9
