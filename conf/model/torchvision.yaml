kind: torchvision
