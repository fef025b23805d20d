"""The variables by which a plan gives a script Keras 2, on a TensorFlow that brings Keras 3."""

WANTED = "HPCFLOW_KERAS_2"  # The worker is to use tf-keras, if it needs to and can.
SWITCH = "TF_USE_LEGACY_KERAS"  # TensorFlow's own
ON = ("1", "true", "True")  # as TensorFlow reads that
