# The root config. Defaults of plain keys live in the schema; `edgebake build --cfg` prints them.
defaults:
  - model: null
  - target:
      - onnx
      - saved_model
      - pb
      - tflite_fp32
      - tflite_fp16
      - tflite_dynamic
      - tflite_int8
      - tflite_int16x8
      - edgetpu
      - vela
  - _self_
  - recipe@_global_: null
