"""The Python and TensorFlow versions that OSC names, with Horovod built over them by the rendered setup.sh."""

import json

import pytest
from support import assert_one_model, record, start_sandbox

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def real_owens():
    yield from start_sandbox("owens", real_stacks=True)


@pytest.mark.parametrize(
    ("tensorflow", "python", "horovod", "via"),
    [("1.9.0", "3.6", "0.16.4", "submitit"), ("2.0.0", "3.7", "0.19.5", "sbatch")],
)
def test_two_nodes_train_on_the_sites_own_versions(real_owens, tensorflow, python, horovod, via):
    words = ["hpcflow", "run", "mnist", "--nodes", "2", "--tensorflow", tensorflow, "--via", via, "--wait"]
    real_owens(*words, "--out", "run")
    versions = record("run", 1, "status.json")["versions"]
    assert (versions["tensorflow"], versions["horovod"], versions["python"][:3]) == (tensorflow, horovod, python)
    assert_one_model("run", 2)
    assert real_owens.summary("run", "run")[0]["test_accuracy"] > 0.93

    probed = json.loads(
        real_owens("hpcflow", "check-cuda", "--probe", "--tensorflow", tensorflow, "--json", status=3).stdout
    )
    assert [(row["convolution"], row["allreduce"]) for row in probed["workers"]] == [(True, True)] * 2
    assert probed["workers"][0]["machine"]["tensorflow"]["version"] == tensorflow

    refused = real_owens.changed(HPCFLOW_ALLOW_CPU=None)(*words, status=1)
    assert f"TensorFlow {tensorflow} sees none" in refused.stderr
