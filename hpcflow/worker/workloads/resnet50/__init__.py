"""ResNet-50 from scratch, on TFRecords in ImageNet's format."""
