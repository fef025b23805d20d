"""Horovod and strategy scripts on a TensorFlow that brings Keras 3."""

from pathlib import Path

import pytest
from support import plan_for, shellcheck

import hpcflow
from hpcflow import places
from hpcflow.compat import tables
from hpcflow.planning.request import Request
from hpcflow.planning.resolve import request_of, resolve
from hpcflow.planning.setup_script import setup_script
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site
from hpcflow.tasks.script import Source

HOROVOD = "import tensorflow as tf\nimport horovod.tensorflow.keras as hvd\nmodel.fit(data)\n"
STRATEGY = "import tensorflow as tf\nwith tf.distribute.MultiWorkerMirroredStrategy().scope():\n    model.fit(data)\n"
SWITCH = "TF_USE_LEGACY_KERAS"
either = pytest.mark.parametrize("library", ["horovod", "tf"])


def planned(request):
    site = load_site(request.cluster)
    return resolve(request, site, places.scheduler_named(site.scheduler))


def plan_of(library, cluster="ascend", **options):
    source = Source(entry="train.py", distributes_with=library, fits=True)
    return planned(Request(workload="train.py", script=source, cluster=cluster, nodes=2, **options))


def rendered(text, **options):
    Path("train.py").write_text(text)
    return RunFolder(hpcflow.render("train.py", tensorflow="2.22", workers_per_node=2, **options).path)


def said(plan, severity):
    found = [one for one in plan.findings if one.severity == severity and "Keras" in one.message]
    return "\n".join(f"{one.message} {one.fix}" for one in found)


@pytest.mark.parametrize(("text", "engine"), [(HOROVOD, "horovod"), (STRATEGY, "tf")])
def test_a_script_gets_the_tf_keras_of_its_tensorflow_and_is_told(text, engine):
    folder = rendered(text)
    setup = folder.setup_script.read_text()
    assert folder.plan.engine == engine and "add --no-deps 'tf-keras==2.22.*'" in setup
    assert ("\n    port_source\n" in setup) == (engine == "horovod")
    assert f"{SWITCH}=1" in folder.job_script.read_text()
    assert "gets Keras 2" in said(folder.plan, "note") and not said(folder.plan, "warning")
    shellcheck(folder.setup_script)


def test_every_release_in_the_tables_can_have_horovod_with_nccl():
    for release in (one for one in tables.builds() if one >= tables.FIRST_WITH_KERAS_3):
        recipe = plan_of("horovod", tensorflow=str(release)).recipe
        assert (recipe.horovod, recipe.tf_keras) == ("horovod==0.28.1", f"tf-keras=={release}.*")
        assert recipe.nccl_switch and recipe.horovod_patches


@either
def test_on_tensorflow_2_15_nothing_is_added(library):
    plan = plan_of(library)
    assert (plan.recipe.tensorflow, plan.recipe.tf_keras, plan.recipe.horovod_patches) == ("2.15.1", None, ())
    assert not any("KERAS" in name for name in plan.variables)


@either
def test_the_user_may_insist_on_keras_3_and_is_warned(library):
    plan = plan_of(library, tensorflow="2.22", env=[f"{SWITCH}=0"])
    assert plan.user_variables == {SWITCH: "0"} and not any("KERAS" in name for name in plan.variables)
    assert f"you set {SWITCH}=0" in said(plan, "warning")


def test_horovod_is_compiled_once_whatever_keras_and_task_it_serves():
    plans = [plan_of("horovod", tensorflow="2.22", env=env) for env in ([], [f"{SWITCH}=0"])]
    plans.append(plan_for("ascend", tensorflow="2.22", engine="horovod"))
    assert len({plan.environment_key for plan in plans}) == 1 and SWITCH not in plans[-1].variables


@pytest.mark.parametrize(
    "line", ["keras.ops.sum(x)", "from keras import layers, ops", "import keras_hub", f'os.environ["{SWITCH}"] = "0"']
)
def test_code_that_is_written_for_keras_3_keeps_it_and_is_warned(line):
    plan = rendered(f"{HOROVOD}{line}\n").plan
    assert SWITCH not in plan.variables and "averages no gradients" in said(plan, "warning")


def test_horovod_for_pytorch_hears_nothing_of_keras():
    plan = rendered("import torch\nimport horovod.torch as hvd\n").plan
    assert SWITCH not in plan.variables and not said(plan, "note")


@either
def test_an_environment_of_the_users_is_told_what_to_install(library):
    has = {"tensorflow": "2.19.1", "keras": "3.9.0"}
    plan = plan_of(library, venv="/env", installed=has)
    assert "pip install --no-deps 'tf-keras==2.19.*'" in said(plan, "warning") and SWITCH not in plan.variables
    assert ("compiles only with patches" in setup_script(plan)) == (library == "horovod")
    assert plan_of(library, venv="/env", installed=has | {"tf-keras": "2.19.0"}).variables[SWITCH] == "1"


def test_in_an_image_that_cannot_be_seen_the_worker_decides():
    plan = plan_of("tf", image="lab/tf:1")
    assert "needs tf-keras" in said(plan, "note")
    assert [name for name in plan.variables if "KERAS" in name] == ["HPCFLOW_KERAS_2"]


@either
def test_a_resumed_run_keeps_the_keras_that_wrote_its_checkpoints(library):
    plan = plan_of(library, tensorflow="2.22")
    again = planned(request_of(plan, {"nodes": 1, "gpus_per_node": 1}))
    assert (again.environment_key, again.variables[SWITCH]) == (plan.environment_key, "1")
    variables = {name: value for name, value in plan.variables.items() if "KERAS" not in name}
    older = planned(request_of(plan.model_copy(update={"variables": variables}), {"nodes": 3}))
    assert SWITCH not in older.variables and "the run began on Keras 3" in said(older, "warning")


@either
@pytest.mark.parametrize("card", ["H100", "RTX 5090"])
def test_a_card_that_is_too_new_for_the_sites_default_brings_a_newer_tensorflow(library, card):
    Path("site.toml").write_text(f'extends = "cardinal"\nnode_types.gpu.gpu_model = "{card}"')
    plan = plan_of(library, "site.toml")
    assert (plan.recipe.tensorflow, plan.engine, plan.variables[SWITCH]) == ("2.22", library, "1")


def test_built_in_workloads_and_pools_compile_nothing_unless_asked():
    for options in {"workload": "mnist"}, {"workload": "label", "inputs": "photos"}:
        request = Request(cluster="local", tensorflow="2.22", **options)
        plan = planned(request)
        assert (plan.engine, plan.recipe.horovod, plan.recipe.tf_keras) == ("tf", None, None)
        assert planned(request.model_copy(update={"engine": "horovod"})).recipe.horovod


def test_requirements_that_name_horovod_get_it_on_a_new_tensorflow_too():
    assert plan_of(None, tensorflow="2.22", requires_mpi=True).engine == "horovod"
