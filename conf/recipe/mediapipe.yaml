# TFLite files for MediaPipe Tasks. Add model=KIND with its settings, and calibration.path=DIR for an INT8 one.
consumer: mediapipe
