# A ready-made ONNX file that turns one signal into another, such as an MDX-Net or a waveform model.
# Add model.path=, and samples with calibration.path= (arrays) or calibration.function=.
defaults:
  - override /model: onnx

model:
  task: signal
# 8-bit activations are usually audible, so the integer target has 16.
targets: [onnx, tflite_fp32, tflite_fp16, tflite_int16x8]
calibration:
  count: 64
verify:
  count: 16
gate:
  min:
    agreement_sdr_db: 20
