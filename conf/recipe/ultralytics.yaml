# Files that ultralytics.YOLO(file) loads. Add model.weights=FILE.pt and calibration.path=DIR.
defaults:
  - override /model: ultralytics

consumer: ultralytics
targets: [onnx, saved_model, pb, tflite_fp32, tflite_int8]
