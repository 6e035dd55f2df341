# A YOLO detector for Frigate on a Coral. Add model.weights=FILE.pt, and calibration.path=DIR of your cameras' frames.
defaults:
  - override /model: ultralytics

consumer: frigate
targets: [edgetpu]
input:
  size: [320, 320]
