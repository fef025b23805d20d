"""Image input, and the network that the image workloads share."""
