defaults:
  - data: shapes
  - model: convnet
  - _self_

epochs: 6
checkpoint: last.ckpt
