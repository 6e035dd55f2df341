"""Reading and editing TFLite flatbuffers, without TensorFlow."""
