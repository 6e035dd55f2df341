# YOLOv5 and later: RGB in 0..1, letterboxed.
resize: letterbox
interpolation: linear
pad_value: 114
bgr: false
divisor: 255
mean: [0.0]
std: [1.0]
