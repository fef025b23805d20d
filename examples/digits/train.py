"""The tutorial's script. It is ordinary Keras for one GPU, and does not use hpcflow."""

import argparse

import tensorflow as tf
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

tf.keras.utils.set_random_seed(0)
images, labels = load_digits(return_X_y=True)
model = tf.keras.Sequential([tf.keras.layers.Dense(64, "relu"), tf.keras.layers.Dense(10, "softmax")])
model.compile(tf.keras.optimizers.Adam(args.lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(images / 16, labels, batch_size=64, epochs=args.epochs, validation_split=0.2, verbose=2)
model.save("model.keras")
