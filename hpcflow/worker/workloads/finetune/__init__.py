"""Retrains a pretrained ResNet-50 on a folder for each class."""
