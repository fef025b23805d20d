"""A script for one GPU ends on several workers as it does on one, whatever its input and its model."""

import functools

import pytest
from support.distributing import CASES, STACKS, assert_as_alone, assert_replicas, trained

import hpcflow

pytestmark = pytest.mark.usefixtures("worker_environment")
QUICK = ["arrays", "dataset_decoded", "sequence", "masked_tokens", "own_train_step", "gradients_of_gradients"]
# Half precision rounds each share's gradient by itself.
TOLERANCES = {"mixed_precision": 1e-3}
SETTINGS = [
    pytest.param("2.15", "tf.keras", 3, tuple(QUICK), id="quick"),
    *(
        pytest.param(stack, package, workers, tuple(CASES), marks=pytest.mark.full, id=f"{stack}-{package}-{workers}")
        for stack, package in [("2.15", "tf.keras"), ("2.22", "keras"), ("2.22", "tf_keras")]
        for workers in ((3,) if package == "tf_keras" else (2, 3))
    ),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory, worker_environment):
    folder = tmp_path_factory.mktemp("equality")
    (folder / "requirements.txt").write_text("tf-keras==2.22.*\n")

    @functools.cache
    def of(stack, package, workers, cases, engine=None):
        options = {"venv": worker_environment} if stack == "2.15" else STACKS[stack]
        options = options | ({"requirements": folder / "requirements.txt"} if package == "tf_keras" else {})
        out = folder / f"{stack}-{package}-{workers}-{len(cases)}-{engine}"
        return trained(out, package, cases, workers, engine=engine, **{name: str(one) for name, one in options.items()})

    return of


def each(wanted):
    return [
        pytest.param(*setting.values, case, marks=setting.marks, id=f"{setting.id}-{case}")
        for setting in SETTINGS
        for case in setting.values[3]
        if wanted(case)
    ]


@pytest.mark.parametrize(("stack", "package", "workers", "cases", "case"), each(lambda case: "dropout" not in case))
def test_it_gives_the_model_and_the_figures_of_one_worker(results, stack, package, workers, cases, case):
    (alone,) = results(stack, package, 1, cases)[1]
    assert_as_alone(alone, results(stack, package, workers, cases)[1], case, TOLERANCES.get(case, 1e-4))


@pytest.mark.parametrize(
    ("stack", "package", "workers", "cases", "case"), each(lambda case: case in ("dataset_decoded", "sequence"))
)
def test_a_worker_does_not_load_the_others_examples(results, stack, package, workers, cases, case):
    alone = len(results(stack, package, 1, cases)[1][0][case]["own"])
    loaded = [len(own[case]["own"]) for own in results(stack, package, workers, cases)[1]]
    assert max(loaded) < 1.25 * alone / workers + 44  # Every worker loads the few batches that are only looked at.


@pytest.mark.parametrize(("stack", "package", "workers", "cases", "case"), each(lambda case: "dropout" in case))
def test_workers_draw_noise_of_their_own_and_end_alike(results, stack, package, workers, cases, case):
    run, found = results(stack, package, workers, cases)
    assert_replicas(found, case)
    assert len({own[case]["own"][0] for own in found}) == workers
    assert run.logs().count("batch normalization sees only each worker's share") == 1


def test_the_run_says_that_the_shares_are_small_and_has_no_fault(results):
    run = results("2.15", "tf.keras", 3, tuple(QUICK))[0]
    assert "too few to make training faster" in run.logs()
    (row,) = run.summary("run").to_dict("records")
    assert (row["transport"], row["note"], hpcflow.why(run.path).cause) == ("TCP", None, "none")
    assert list(run.summary("epoch")["workers"].unique()) == [3]


@pytest.mark.full
def test_horovod_can_carry_the_gradients_instead(results):
    (alone,), (run, found) = (
        results("2.15", "tf.keras", 1, tuple(QUICK))[1],
        results("2.15", "tf.keras", 2, tuple(QUICK), "horovod"),
    )
    assert run.summary("run")["transport"].iloc[0] == "MPI"
    for case in QUICK:
        assert_as_alone(alone, found, case)
