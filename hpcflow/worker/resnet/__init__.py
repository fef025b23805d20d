"""ResNet-50, version 1.5 (He et al., arXiv:1512.03385), for the workloads that train or use it."""
