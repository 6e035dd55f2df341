# Most classifiers: the centre 87.5%, with ImageNet's mean and std.
resize: center_crop
crop_fraction: 0.875
interpolation: bilinear
bgr: false
divisor: 255
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
