# Float16 TFLite that the GPU delegate takes whole. Add model=KIND and its settings.
consumer: mobile_gpu
targets: [tflite_fp16]
