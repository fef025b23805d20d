"""Seeded Keras trainings that were written for one GPU, many in one process, since importing TensorFlow is slow.

one_gpu_cases.py PACKAGE CASE... writes all that each ends with to results.json in the worker's own folder.
There are 67 examples in batches of 11, so no share is even, and the last batch has fewer examples than workers.
"""

import importlib
import json
import os
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf

keras = tf.keras if sys.argv[1] == "tf.keras" else importlib.import_module(sys.argv[1])
layers, KERAS_3, Dataset = keras.layers, hasattr(keras, "ops"), tf.data.Dataset
source = np.random.RandomState(0)
X, VX = source.randn(67, 6).astype("float32"), source.randn(23, 6).astype("float32")
Y, VY = ((x[:, :1] * x[:, 1:2] > 0).astype("float32") for x in (X, VX))
W = source.rand(67).astype("float32")
TOKENS = source.randint(1, 9, (67, 5)) * (np.arange(5) < source.randint(1, 6, (67, 1)))
CASES, loaded = {}, []


def case(function):
    CASES[function.__name__] = function
    return function


def net(kind=keras.Model, optimizer=None, **options):
    inputs = keras.Input((6,))
    model = kind(inputs, layers.Dense(1, "sigmoid")(layers.Dense(8, "tanh", kernel_regularizer="l2")(inputs)))
    metrics = ["accuracy", keras.metrics.AUC(name="auc"), keras.metrics.Precision(name="precision")]
    options = {"loss": "binary_crossentropy", "metrics": metrics} | options
    # SGD, since Adam would hide a gradient that is too large by a factor.
    model.compile(optimizer or keras.optimizers.SGD(0.2, momentum=0.5), **options)
    return model


def fit(model, *data, **options):
    options = {"epochs": 3, "verbose": 0, "validation_data": (VX, VY)} | options
    return {"history": model.fit(*data, **options).history, "weights": model.get_weights()}


def fit_arrays(model, **options):
    return fit(model, X, Y, batch_size=11, **options)


def examples():
    return Dataset.from_tensor_slices((X, Y))


# Inputs


@case
def arrays():
    model = net()
    whole = {"evaluated": model.evaluate(VX, VY, batch_size=7, verbose=0)}
    return whole | fit_arrays(model) | {"predicted": model.predict(VX, batch_size=7, verbose=0)}


@case
def arrays_in_full_batches():
    return fit(net(), X[:66], Y[:66], batch_size=11, class_weight={0: 1.0, 1: 3.0}, validation_batch_size=23)


@case
def sample_weights_and_split():
    return fit_arrays(net(weighted_metrics=["mse"]), sample_weight=W, validation_data=None, validation_split=0.3)


@case
def class_weights():
    return fit_arrays(net(), class_weight={0: 1.0, 1: 3.0})


@case
def dicts_and_tuples():
    inputs = {"left": keras.Input((2,), name="left"), "right": keras.Input((4,), name="right")}
    hidden = layers.Dense(8, "tanh")(layers.Concatenate()(list(inputs.values())))
    model = keras.Model(inputs, (layers.Dense(1, name="first")(hidden), layers.Dense(6, name="second")(hidden)))
    model.compile(keras.optimizers.SGD(0.1), ["mse", "mae"], loss_weights=[1.0, 0.3])
    validation = {"left": VX[:, :2], "right": VX[:, 2:]}, (VY, VX)
    return fit(model, {"left": X[:, :2], "right": X[:, 2:]}, (Y, X), batch_size=11, validation_data=validation)


@case
def dataset_shuffled():
    data = examples().map(lambda x, y: (x * 2, y)).shuffle(40).batch(11).prefetch(2)
    next(iter(data))  # A look at it changes the order of every later epoch.
    validation = Dataset.from_tensor_slices((VX, VY)).batch(7)
    return fit(net(), data, validation_data=validation, class_weight={0: 1.0, 1: 2.0})


@case
def dataset_repeated():
    return fit(net(), examples().shuffle(40).repeat().batch(11, drop_remainder=True), steps_per_epoch=5)


@case
def dataset_of_unknown_length():
    return fit(
        net(),
        examples().filter(lambda x, y: x[2] > -1).batch(11).apply(tf.data.experimental.prefetch_to_device("/CPU:0")),
    )


@case
def dataset_mixed_within_batches():
    return fit(net(), examples().batch(11).map(lambda x, y: ((x + x[::-1]) / 2, (y + y[::-1]) / 2)))


@case
def dataset_decoded():
    def decode(index):
        loaded.append(int(index))
        return X[index]

    images = Dataset.range(67).map(lambda index: tf.ensure_shape(tf.numpy_function(decode, [index], "float32"), [6]))
    data = Dataset.zip((images, Dataset.from_tensor_slices(Y))).shuffle(67).batch(11).map(lambda x, y: (x / 2, y))
    return fit(net(), data.prefetch(tf.data.AUTOTUNE))


class Batches(keras.utils.Sequence):
    def __init__(self, noise=0.0, **options):
        super().__init__(**options)
        self.order, self.noise = np.arange(67), noise

    def __len__(self):
        return 7

    def __getitem__(self, index):
        rows = self.order[11 * index : 11 * index + 11]
        loaded.extend(rows.tolist())
        return X[rows] + (np.random.randn(len(rows), 6).astype("float32") * self.noise if self.noise else 0), Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


@case
def sequence():
    return fit(net(), Batches(), epochs=5)


@case
def sequence_that_draws():
    return fit(net(), Batches(noise=0.3), shuffle=False)


@case
def sequence_in_threads():
    return fit(net(), Batches(workers=2)) if KERAS_3 else fit(net(), Batches(), workers=2, shuffle=False, epochs=1)


@case
def generator():
    def endless():
        while True:
            rows = np.random.choice(67, 11)
            yield X[rows], Y[rows], W[rows]

    return fit(net(weighted_metrics=[]), endless(), steps_per_epoch=6)


@case
def generator_that_differs():
    """As one that is seeded by the clock. Worker 0's batches count."""

    def endless():
        own = np.random.RandomState(int(os.environ["HPCFLOW_OUTPUT_DIR"].rpartition("_")[2]))
        while True:
            rows = own.choice(67, own.randint(5, 12))
            yield X[rows], Y[rows]

    return fit(net(), endless(), steps_per_epoch=6)


@case
def files_in_another_order():
    order = np.random.RandomState(int(os.environ["HPCFLOW_OUTPUT_DIR"].rpartition("_")[2])).permutation(67)
    return fit(net(), Dataset.from_tensor_slices(order).map(lambda i: (tf.gather(X, i), tf.gather(Y, i))).batch(11))


@case
def strings_and_ragged():
    class Bag(keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding, self.last = layers.Embedding(9, 4), layers.Dense(1)

        def train_step(self, data):
            return super().train_step(self.dense(data))

        def dense(self, data):
            return tf.strings.to_number(data[0]["words"], "int32").to_tensor(shape=[None, 5]), data[1]

        def call(self, tokens):
            return self.last(tf.reduce_sum(self.embedding(tokens), 1))

    words = tf.ragged.constant([[str(token) for token in row if token] for row in TOKENS])
    model = Bag()
    model.compile(keras.optimizers.SGD(0.05), "mse")
    return fit(model, Dataset.from_tensor_slices(({"words": words}, Y)).batch(11), validation_data=None)


# Models


@case
def unbuilt():
    model = keras.Sequential([layers.Dense(8, "tanh", activity_regularizer="l2"), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05), "mse")
    return fit_arrays(model)


@case
def layer_with_a_condition():
    class Gate(layers.Dense):
        def call(self, x):
            sign = 1.0
            if tf.reduce_sum(self.kernel) > 0:  # Keras 2 has AutoGraph convert this by itself.
                sign = -1.0
            return sign * tf.matmul(x, self.kernel)

    Gate.call = tf.function(Gate.call) if KERAS_3 else Gate.call
    model = keras.Sequential([keras.Input((6,)), Gate(1, use_bias=False)])
    model.compile(keras.optimizers.SGD(0.01), "mse")
    return fit_arrays(model)


@case
def clipped_and_twice():
    model = net(optimizer=keras.optimizers.Adam(0.05, global_clipnorm=0.1), steps_per_execution=3)
    first = fit_arrays(model)
    model.layers[1].trainable = False
    model.compile(keras.optimizers.SGD(0.3, clipvalue=0.05), "mse")
    return {"first": first, "second": fit_arrays(model), "third": fit(model, examples().batch(9))}


@case
def mixed_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = net(optimizer=keras.optimizers.SGD(0.02), loss="mse", metrics=[])
        return fit_arrays(model)
    finally:
        keras.mixed_precision.set_global_policy("float32")


@case
def masked_tokens():
    model = keras.Sequential([layers.Embedding(9, 4, mask_zero=True), layers.Dense(9)])
    model.compile(
        keras.optimizers.SGD(0.5), keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["acc"]
    )
    return fit(model, TOKENS, TOKENS[:, ::-1], batch_size=11, validation_data=(TOKENS[:20], TOKENS[:20]))


@case
def summed_loss():
    return fit_arrays(net(optimizer=keras.optimizers.SGD(0.02), loss=keras.losses.MeanSquaredError(reduction="sum")))


@tf.function
def dice(truth, guess):
    return 1 - (2 * tf.reduce_sum(truth * guess) + 1) / (tf.reduce_sum(truth) + tf.reduce_sum(guess) + 1)


def root_mean_square(truth, guess):
    return tf.sqrt(tf.reduce_mean(tf.square(truth - guess)))


class Worst(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="worst")
        self.worst = self.add_weight(name="worst", initializer="zeros")

    def update_state(self, truth, guess, sample_weight=None):
        self.worst.assign(tf.maximum(self.worst, tf.reduce_max(tf.abs(truth - guess))))

    def result(self):
        return tf.convert_to_tensor(self.worst)


class F1(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="f1")
        self.f1 = self.add_weight(name="f1", initializer="zeros")
        self.precision, self.recall = keras.metrics.Precision(), keras.metrics.Recall()

    def update_state(self, truth, guess, sample_weight=None):
        precision, recall = self.precision(truth, guess), self.recall(truth, guess)
        self.f1.assign(2 * precision * recall / (precision + recall + 1e-6))

    def result(self):
        return tf.convert_to_tensor(self.f1)

    def reset_state(self):
        self.precision.reset_state()
        self.recall.reset_state()


@case
def figures_that_are_no_means():
    return fit_arrays(net(loss=dice, metrics=[root_mean_square, Worst(), F1()]))


class OwnStep(keras.Model):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tracker = keras.metrics.Mean(name="tracked")

    @property
    def metrics(self):
        return [self.tracker]

    def own_loss(self, x, y):
        errors, counted = tf.square(self(x) - y)[:, 0], tf.cast(x[:, 2] > -0.5, "float32")
        some = tf.reduce_mean(tf.boolean_mask(errors, x[:, 0] > -9))
        per_row = tf.reduce_sum(errors) / tf.cast(tf.shape(x)[0], "float32")
        ratio = tf.reduce_sum(errors * counted) / (tf.reduce_sum(counted) + 1)
        return ratio + 0.01 * tf.reduce_sum(errors) + some + per_row + tf.add_n(self.losses)

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.own_loss(*data)
        clipped, norm = tf.clip_by_global_norm(tape.gradient(loss, self.trainable_weights), 0.5)
        self.optimizer.apply_gradients(zip(clipped, self.trainable_weights, strict=True))
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result(), "last": loss, "norm": norm}

    def test_step(self, data):
        self.tracker.update_state(self.own_loss(*data))
        return {"loss": self.tracker.result()}


@case
def own_train_step():
    return fit_arrays(net(OwnStep))


@case
def own_functions():
    class Compiled(OwnStep):
        @tf.function
        def learn(self, x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(self(x) - y)) / 20
            self.optimizer.apply_gradients(zip(tape.gradient(loss, self.weights_of), self.weights_of, strict=True))
            self.tracker.update_state(tf.square(self(x) - y))

        @property
        def weights_of(self):
            return self.layers[1].trainable_weights

        @tf.function
        def train_step(self, data):
            self.learn(*data)
            if self.optimizer.iterations % 2 == 0:
                self.learn(*data)
            return {"loss": self.tracker.result()}

    model = net(Compiled)
    return {"first": fit_arrays(model), "second": fit(model, examples().batch(9))}


@case
def two_optimizers():
    class Adversaries(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker = keras.Sequential([keras.Input((3,)), layers.Dense(6)])
            self.critic = keras.Sequential([keras.Input((6,)), layers.Dense(5, "tanh"), layers.Dense(1)])
            self.optimizers = keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.05, momentum=0.5)

        def learn(self, tape, loss, part, optimizer):
            optimizer.apply_gradients(
                zip(tape.gradient(loss, part.trainable_weights), part.trainable_weights, strict=True)
            )

        def train_step(self, real):
            with tf.GradientTape() as tape:
                made = self.maker(real[:, :3])
                with tf.GradientTape() as inner:
                    inner.watch(made)
                    verdict = self.critic(made)
                penalty = tf.reduce_mean(tf.square(tf.norm(inner.gradient(verdict, made), axis=1) - 1))
                of_critic = tf.reduce_mean(verdict) - tf.reduce_mean(self.critic(real)) + penalty
            self.learn(tape, of_critic, self.critic, self.optimizers[0])
            with tf.GradientTape() as tape:
                of_maker = -tf.reduce_mean(self.critic(self.maker(real[:, :3])))
            self.learn(tape, of_maker, self.maker, self.optimizers[1])
            return {"critic": of_critic, "maker": of_maker}

    model = Adversaries()
    model.compile()
    history = model.fit(X, batch_size=11, epochs=3, verbose=0).history
    return {"history": history, "weights": model.maker.get_weights() + model.critic.get_weights()}


def learning_by(loss_of):
    class Learner(keras.Model):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = loss_of(self, *data)
            weights = self.trainable_weights
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            return {"own": loss}

    return fit_arrays(net(Learner, metrics=None), validation_data=None)


def slopes(function, at):
    with tf.GradientTape() as tape:
        tape.watch(at)
        value = function(at)
    return tape.gradient(value, at)


def error(guess, truth):
    return tf.reduce_mean(tf.square(guess - truth))


@case
def recomputed_activations():
    class Recomputed(layers.Dense):
        def call(self, x):
            return tf.recompute_grad(lambda x: tf.tanh(tf.matmul(x, self.kernel)))(x)

    model = keras.Sequential([keras.Input((6,)), Recomputed(8, use_bias=False), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return fit_arrays(model)


@case
def gradients_of_gradients():
    """Two steps of meta-learning, and a penalty on the gradient's size."""

    def loss_of(model, x, y):
        def inner(w):
            return error(tf.sigmoid(tf.tanh(x @ w[0] + w[1]) @ w[2] + w[3]), y)

        fast = [tf.convert_to_tensor(weight) for weight in model.trainable_weights]
        for _ in range(2):
            found = slopes(inner, fast)
            fast = [weight - 0.5 * slope for weight, slope in zip(fast, found, strict=True)]
        return inner(fast) + 0.5 * tf.add_n([tf.nn.l2_loss(slope) for slope in found])

    return learning_by(loss_of)


@case
def gradients_of_inputs():
    def loss_of(model, x, y):
        def attack(count, moved):
            return count + 1, moved + 3 * slopes(lambda at: error(model(at), y), moved)

        attacked = tf.stop_gradient(tf.while_loop(lambda count, _: count < 2, attack, (0, x))[1])
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            guess = model(x)
        steepness = tf.reduce_mean(tf.square(tape.batch_jacobian(guess, x)))
        moves = [tf.reduce_sum(tape.jacobian(guess, x), [0, 1])]
        moves += [
            each(lambda row: slopes(lambda at: model(at[None])[0, 0], row), x)
            for each in (tf.map_fn, tf.vectorized_map)
        ]
        return error(model(attacked + tf.stop_gradient(tf.add_n(moves))), y) + steepness

    return learning_by(loss_of)


@case
def several_updates_in_a_loop():
    class Repeating(OwnStep):
        def train_step(self, data):
            def learn(count):
                OwnStep.train_step(self, data)
                return [count + 1]

            self.optimizer.build(self.trainable_weights)
            tf.while_loop(lambda count: count < 2, learn, [0])
            return {"loss": self.tracker.result()}

        def own_loss(self, x, y):
            return error(self(x), y)

    return fit_arrays(net(Repeating))


@case
def options_of_optimizers_and_metrics():
    optimizer = keras.optimizers.SGD(0.2, use_ema=True, **({"gradient_accumulation_steps": 2} if KERAS_3 else {}))
    of = keras.metrics
    metrics = [of.R2Score(), of.F1Score("micro", 0.5), of.BinaryIoU(name="iou"), of.RootMeanSquaredError()]
    options = {"validation_freq": 2, "validation_steps": 2, "validation_batch_size": 7, "epochs": 4}
    return fit_arrays(net(optimizer=optimizer, metrics=metrics), **options)


@case
def eagerly():
    return fit_arrays(net(run_eagerly=True), epochs=1)


@case
def fixed_batch_size():
    class Flat(layers.Layer):
        def call(self, x):
            return tf.reshape(x, [int(x.shape[0]), 6])

    model = keras.Sequential([Flat(), layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=True)
    return fit(model, examples().batch(11, drop_remainder=True), validation_data=None)


@case
def batch_by_batch():
    model = net()
    losses = [model.train_on_batch(X[start : start + 11], Y[start : start + 11]) for start in range(0, 67, 11)]
    return {"losses": losses, "tested": model.test_on_batch(VX, VY), "weights": model.get_weights()}


@case
def callbacks_that_decide():
    class AtAStep(keras.callbacks.Callback):
        losses = []  # noqa: RUF012

        def on_train_batch_end(self, batch, logs):
            self.losses.append(float(logs["loss"]))
            self.model.stop_training = len(self.losses) == 45

        def on_epoch_end(self, epoch, logs):
            logs["again"] = self.model.evaluate(X, Y, verbose=0)[0] + float(self.model.predict(VX, verbose=0).mean())

    reduce = keras.callbacks.ReduceLROnPlateau("val_auc", patience=1, mode="max", min_delta=0.01)
    stop = keras.callbacks.EarlyStopping("val_auc", patience=9, mode="max", restore_best_weights=True)
    return fit_arrays(net(), epochs=20, callbacks=[AtAStep(), reduce, stop]) | {"steps": AtAStep.losses}


@case
def normalization_and_dropout():
    """It cannot be one worker's. The workers must still end alike, and draw noise of their own."""
    noise = []

    class Noise(layers.GaussianNoise):
        def call(self, x, training=False):
            noisy = super().call(x, training=training)
            tf.numpy_function(lambda drawn: noise.append(float(drawn)) or drawn, [(noisy - x)[0, 0]], "float32")
            return noisy

    model = keras.Sequential(
        [keras.Input((6,)), Noise(1.0), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(1)]
    )
    model.compile("adam", "mse")
    result = fit_arrays(model)
    loaded.append(noise[0])
    return result


results = {}
for name in sys.argv[2:] or CASES:
    keras.backend.clear_session()
    keras.utils.set_random_seed(3)
    loaded.clear()
    started = time.monotonic()
    try:
        results[name] = {"result": CASES[name](), "own": list(loaded)}
    except Exception:
        results[name] = {"error": traceback.format_exc()}
    print(f"{name} took {time.monotonic() - started:.1f} s", flush=True)
text = json.dumps(results, default=lambda value: np.asarray(value).tolist())
Path(os.environ["HPCFLOW_OUTPUT_DIR"], "results.json").write_text(text)
