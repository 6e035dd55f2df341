# The root config. Defaults of plain keys live in the schema; `edgebake build --cfg` prints them.
defaults:
  - model: null
  - input: null
  - calibration: null
  - eval: null
  - quant: default
  - gate: null
  - target: []  # every installed target's limits are added here
  - _self_
  - recipe@_global_: null
