# CLIP's image encoders.
resize: center_crop
crop_fraction: 1.0
interpolation: bicubic
bgr: false
divisor: 255
mean: [0.48145466, 0.4578275, 0.40821073]
std: [0.26862954, 0.26130258, 0.27577711]
