tflite_int8:
  min_sqnr_db: 6
  min_agreement: 0.5
