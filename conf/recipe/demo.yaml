# Pretrained ResNet-18 to every target that needs no NPU compiler, calibrated on scikit-image's photos.
defaults:
  - override /model: timm

model:
  name: resnet18.a1_in1k
targets: [onnx, saved_model, pb, tflite_fp32, tflite_fp16, tflite_dynamic, tflite_int8, tflite_int16x8]
calibration:
  sample_data: true
