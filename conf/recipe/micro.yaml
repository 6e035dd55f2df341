# INT8 for TFLite Micro, as a C array. Add model=KIND with its settings, and calibration.path=.
consumer: micro
targets: [tflite_int8]
