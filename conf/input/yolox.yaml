# YOLOX: BGR in 0..255, letterboxed to the top left.
resize: letterbox_top_left
interpolation: linear
pad_value: 114
bgr: true
divisor: 1
mean: [0.0]
std: [1.0]
