"""TensorFlow 1 graph code, as OSC's modules run it. The summary reads the lines that it prints.

hpcflow run examples/graph_style.py --cluster owens
"""

import numpy as np
import tensorflow as tf
from shapes import load

if hasattr(tf.compat, "v1"):
    tf = tf.compat.v1
    tf.disable_eager_execution()

points, labels = load(np.random.RandomState(0))
x, y = tf.placeholder(tf.float32, [None, 2]), tf.placeholder(tf.int64, [None])
weights = tf.Variable(tf.zeros([2, 2]))
bias = tf.Variable(tf.zeros([2]))
logits = tf.matmul(tf.square(x), weights) + bias
cost = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
step = tf.train.GradientDescentOptimizer(0.5).minimize(cost)

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    for epoch in range(1, 6):
        batches = np.array_split(np.arange(len(labels)), 50)
        costs = [session.run([step, cost], {x: points[batch], y: labels[batch]})[1] for batch in batches]
        print(f"Epoch: {epoch:04d} cost= {np.mean(costs):.6f}")
    print("Accuracy:", np.mean(session.run(logits, {x: points}).argmax(1) == labels))
