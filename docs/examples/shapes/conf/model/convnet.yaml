_target_: shapes.model.Classifier
learning_rate: 0.005
net:
  _target_: shapes.model.ConvNet
  width: 8
  classes: ${data.classes}
