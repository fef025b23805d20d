"""Which versions of TensorFlow, CUDA and their companions go together."""
