# The one file that edgebake adds to this project.
defaults:
  - train
  - _self_

model:
  weights: ${checkpoint}
  input_shapes: [[1, 1, "${data.side}", "${data.side}"]]
  task: classify
calibration:
  dataset: ${data}
  count: 100
eval:
  dataset: ${data}
  metrics:
    same_belief: shapes.metrics:same_belief
targets: [tflite_int8]
