# @package hydra
# Empty, so that a folder that the user names can be told from none.
run:
  dir: ""
sweep:
  dir: ""
  subdir: ""
