"""What --distribute takes from the insides of Keras and TensorFlow is there, in each release that is claimed."""

from pathlib import Path

import pytest
from support.distributing import assert_as_alone, assert_replicas, trained

import hpcflow

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("laptop")]
# Each TensorFlow with a Keras of its own time. test_equality.py has 2.15 and 2.22, and the newest Keras.
RELEASES = {"2.16": "3.3.3", "2.17": "3.5.0", "2.18": "3.8.0", "2.19": "3.10.0", "2.20": "3.11.3", "2.21": "3.13.2"}
CASES = ["arrays", "dataset_decoded", "sequence", "masked_tokens", "summed_loss", "own_functions"]
CASES += ["recomputed_activations", "several_updates_in_a_loop"]
NOT_FOUND = """
import numpy as np, tensorflow as tf
from hpcflow.worker.distribute import places, private
model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.ones((64, 1)), np.ones(64), epochs=2, verbose=0)
print("hooks:", *sorted(name for name, place in private.HOOKS.items() if place not in places.found))
print("files:", *(place.names for rows in private.FILE_CALLS.values() for place in rows if place not in places.found))
"""
OF_THE_OTHER = {
    True: "calls.other_backend losses.masked_on_keras_2 metrics.made_on_keras_2",
    False: "calls.other_backend chance.next_seed losses.masked metrics.made",
}


def stack(tensorflow):
    if tensorflow not in RELEASES:
        return {"tensorflow": tensorflow}
    Path("requirements.txt").write_text(f"keras=={RELEASES[tensorflow]}\n")
    return {"tensorflow": tensorflow, "requirements": "requirements.txt"}


@pytest.mark.parametrize("tensorflow", ["2.15.1", *RELEASES, "2.22"])
def test_every_function_that_is_stood_in_for_is_found(tensorflow):
    Path("train.py").write_text(NOT_FOUND)
    run = hpcflow.run("train.py", distribute=True, workers_per_node=2, **stack(tensorflow))
    assert run.logs().splitlines()[-2:] == [f"hooks: {OF_THE_OTHER[tensorflow != '2.15.1']}", "files:"]
    assert "different batches" not in run.logs()  # It has no seed.


@pytest.mark.parametrize("tensorflow", RELEASES)
def test_each_release_gives_the_model_of_one_worker(tensorflow):
    cases = [*CASES, "normalization_and_dropout"]
    (alone,), found = (trained(f"of-{workers}", "keras", cases, workers, **stack(tensorflow))[1] for workers in (1, 2))
    for case in CASES:
        assert_as_alone(alone, found, case)
    assert len(found[1]["dataset_decoded"]["own"]) < 0.6 * len(alone["dataset_decoded"]["own"])
    assert_replicas(found, cases[-1])
    assert found[0][cases[-1]]["own"] != found[1][cases[-1]]["own"]
