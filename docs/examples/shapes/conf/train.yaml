defaults:
  - data: shapes
  - model: convnet
  - _self_

epochs: 12
checkpoint: last.ckpt
