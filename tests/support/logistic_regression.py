"""Softmax regression as OSC's TensorFlow page describes it: graph code, no arguments, and data in `data/`."""

import tensorflow as tf
from tensorflow.examples.tutorials.mnist import input_data

digits = input_data.read_data_sets("data/", one_hot=True)
pixels, truth = tf.placeholder(tf.float32, [None, 784]), tf.placeholder(tf.float32, [None, 10])
guess = tf.nn.softmax(tf.matmul(pixels, tf.Variable(tf.zeros([784, 10]))) + tf.Variable(tf.zeros([10])))
cost = tf.reduce_mean(-tf.reduce_sum(truth * tf.log(guess), 1))
descend = tf.train.GradientDescentOptimizer(0.01).minimize(cost)

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    steps = digits.train.num_examples // 100
    for epoch in range(25):
        total = 0
        for _ in range(steps):
            images, labels = digits.train.next_batch(100)
            total += session.run([descend, cost], {pixels: images, truth: labels})[1]
        print("Epoch:", f"{epoch + 1:04d}", "cost=", f"{total / steps:.9f}")
    print("Optimization Finished!")
    right = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(guess, 1), tf.argmax(truth, 1)), tf.float32))
    print("Accuracy:", right.eval({pixels: digits.test.images[:3000], truth: digits.test.labels[:3000]}))
