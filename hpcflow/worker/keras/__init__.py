"""Lets a Keras `fit` be interrupted and go on as if it had not been. All but `hook` import TensorFlow."""
