kind: tflite
