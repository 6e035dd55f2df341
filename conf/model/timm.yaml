kind: timm
