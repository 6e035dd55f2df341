kind: saved_model
