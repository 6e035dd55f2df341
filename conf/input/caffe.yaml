# Models from Caffe: BGR in 0..255, less ImageNet's mean.
resize: center_crop
crop_fraction: 0.875
bgr: true
divisor: 1
mean: [103.939, 116.779, 123.68]
std: [1.0]
