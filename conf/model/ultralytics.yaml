kind: ultralytics
