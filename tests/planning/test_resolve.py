import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import OLD_PITZER, ROOT, plan_for

from hpcflow.findings import HpcflowError, InputError
from hpcflow.sites.loader import load_site


@pytest.mark.parametrize(
    ("cluster", "options", "tasks", "cores", "gpus"),
    [
        ("owens", {}, "1", "28", "1"),
        ("owens", {"gpus_per_node": 0, "workers_per_node": 4, "nodes": 2}, "4", "7", None),
        (OLD_PITZER, {"nodes": 2}, "2", "20", "2"),
        (OLD_PITZER, {"workers_per_node": 1}, "1", "20", "1"),
        (OLD_PITZER, {"gpus_per_node": 4}, "4", "12", "4"),
        ("pitzer-rhel9", {"partition": "gpu-exp"}, "2", "24", "2"),
        ("pitzer-rhel9", {"partition": "cpu"}, "1", "4", None),
    ],
)
def test_one_task_per_gpu_with_its_share_of_the_cores(cluster, options, tasks, cores, gpus):
    directives = plan_for(cluster, **options).directives
    assert [directives.get(key) for key in ("ntasks-per-node", "cpus-per-task", "gpus-per-node")] == [
        tasks,
        cores,
        gpus,
    ]
    assert directives.get("partition") == options.get("partition")


@pytest.mark.parametrize(
    ("cluster", "options", "cause", "fix"),
    [
        ("owens", {"gpus_per_node": 2}, "Owens has 1 GPU per node", "--nodes 2 --gpus-per-node 1"),
        ("owens", {"workers_per_node": 2}, "--workers-per-node is 2", "--nodes 2"),
        ("owens", {"nodes": 9}, "at most 8 nodes", "--nodes 8, or --partition gpubackfill-parallel"),
        ("owens", {"nodes": 2, "time": "5d"}, "at most 4-00:00:00", "use --time 4-00:00:00"),
        ("owens", {"time": "8d", "gpus_per_node": 0}, "at most 7-00:00:00", "--partition longserial"),
        ("owens", {"partition": "gpuparalel"}, "no partition", "gpuparallel"),
        ("owens", {"partition": "gpuparallel"}, "at least 2 nodes", "--nodes 2, or --partition gpuserial"),
        ("owens", {"partition": "serial", "gpus_per_node": 1}, "has no GPUs", "--partition gpuserial"),
        (OLD_PITZER, {"tensorflow": "1.3"}, "needs CUDA 8.0", "--tensorflow 1.9.0"),
        (OLD_PITZER, {"tensorflow": "2.15"}, "Python 3.9 to 3.11", "--tensorflow 2.0.0"),
        (OLD_PITZER, {"tensorflow": "9.9"}, "no TensorFlow 9.9", "--tensorflow 2.0.0"),
        (OLD_PITZER, {"mem": "2T"}, "--mem is 2T", "--mem 761856M"),
        ("owens", {"sbatch": ["node=3"]}, "would override", "use --nodes"),
        ("owens", {"engine": "tf", "tensorflow": "1.9"}, "needs TensorFlow 2.4", "--engine horovod"),
        ("local", {"engine": "horovod", "tensorflow": "2.99", "force": True}, "patches", "--engine tf"),
        (OLD_PITZER, {"gpus_per_node": 4, "nodes": 3}, "at most 2 nodes", "--nodes 6 --gpus-per-node 2"),
        (OLD_PITZER, {"gpus_per_node": 2, "workers_per_node": 40}, "each worker takes one GPU", "leave out"),
        ("local", {"nodes": 2}, "at most 1 node", "--nodes 1 --workers-per-node 2"),
        ("local", {"gpus_per_node": 1}, "has no GPUs", "--gpus-per-node 0"),
    ],
)
def test_what_a_site_cannot_do_is_refused_with_the_nearest_that_it_can(cluster, options, cause, fix):
    with pytest.raises(HpcflowError) as refusal:
        plan_for(cluster, **options)
    assert cause in refusal.value.finding.message
    assert fix in refusal.value.finding.fix


@settings(max_examples=300)
@given(
    cluster=st.sampled_from(["owens", OLD_PITZER, "pitzer-rhel9", "local"]),
    size=st.sampled_from(["gpus_per_node", "workers_per_node"]),
    count=st.integers(1, 9) | st.just(100),
    nodes=st.integers(1, 12) | st.just(500),
    hours=st.integers(1, 400),
    data=st.data(),
)
def test_every_way_out_of_a_refusal_is_accepted(cluster, size, count, nodes, hours, data):
    partition = data.draw(st.sampled_from([None, *load_site(cluster).partitions]))
    options = {size: count, "nodes": nodes, "time": f"{hours}h", "partition": partition}
    try:
        assert plan_for(cluster, **options).workers == nodes * count
    except InputError as refusal:
        for way in refusal.finding.fix.split(", or "):
            changes = {flag.replace("-", "_"): value for flag, value in re.findall(r"--(\S+) (\S+)", way)}
            assert changes
            assert plan_for(cluster, **options | changes).workers >= 1


@pytest.mark.parametrize(("typed", "chosen"), [(None, "1.9.0"), ("1.3", "1.3.0"), ("2", "2.0.0"), ("v2.0.0", "2.0.0")])
def test_a_version_may_be_shortened(typed, chosen):
    assert plan_for("owens", tensorflow=typed).recipe.tensorflow == chosen


def test_a_missing_account_only_warns():
    assert [found.severity for found in plan_for("owens").findings if found.part == "account"] == ["warning"]
    plan = plan_for("owens", account="PAS1")
    assert not [found for found in plan.findings if found.part == "account"]
    assert plan.cache_places == ("/fs/ess/PAS1", "/fs/scratch/PAS1")


def test_minutes_and_seconds_are_pointed_out():
    assert any("00:02:00" in found.message for found in plan_for("owens", time="1:30").findings)


def test_how_gpus_are_asked_for_is_the_sites_business():
    Path("site.toml").write_text(
        f'extends = "{OLD_PITZER}"\nroutes_jobs = false\ngpu_request = {{ gpus = "{{type}}:{{total}}" }}'
    )
    directives = plan_for("site.toml", nodes=3).directives
    assert (directives["gpus"], directives["partition"]) == ("v100:6", "gpuparallel-40core")
    assert "gpus-per-node" not in directives


def test_runs_share_an_environment_only_if_it_is_the_same():
    key = plan_for("owens").environment_key
    assert plan_for("owens", nodes=2, job_name="other").environment_key == key
    assert key not in (plan_for("owens", tensorflow="2").environment_key, plan_for(OLD_PITZER).environment_key)


def test_gpu_jobs_get_a_gpu_wheel_and_cuda_from_one_place():
    def wheel(**options):
        plan = plan_for("pitzer-rhel9", **options)
        return next(p for p in plan.recipe.packages if p.startswith("tensorflow")), "cuda/11.8.0" in plan.modules

    assert wheel() == ("tensorflow[and-cuda]==2.15.1", False)
    assert wheel(tensorflow="2.14") == ("tensorflow==2.14.1", True)
    assert wheel(tensorflow="2.14", gpus_per_node=0) == ("tensorflow-cpu==2.14.1", False)


def test_the_worker_extra_names_what_a_local_worker_gets():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["worker"]
    recipe = plan_for("local").recipe
    assert {line.partition(";")[0] for line in extra} <= {
        *recipe.packages,
        *recipe.tools,
        *recipe.mpi4py,
        recipe.horovod,
    }


@pytest.mark.parametrize(
    ("cluster", "options", "engine", "tensorflow", "reason"),
    [
        ("local", {}, "horovod", "2.15.1", "supports"),
        ("local", {"engine": "tf"}, "tf", "2.22", "asked for"),
        ("local", {"tensorflow": "2.18"}, "tf", "2.18", "Keras 3"),
        ("local", {"venv": "/v", "installed": {"tensorflow": "2.12.1"}}, "tf", "2.12.1", "no Horovod"),
        ("owens", {"engine": "tf"}, "tf", "2.11", "asked for"),
        ("owens", {"tensorflow": "2.3"}, "horovod", "2.3", "supports"),
    ],
)
def test_the_plan_says_which_engine_and_why(cluster, options, engine, tensorflow, reason):
    plan = plan_for(cluster, **options)
    assert (plan.engine, plan.recipe.tensorflow) == (engine, tensorflow)
    assert reason in plan.reasons["engine"]
    assert bool(plan.recipe.horovod) == (engine == "horovod")


def test_a_tensorflow_that_the_site_lacks_is_installed_over_modules_that_fit():
    plan = plan_for(OLD_PITZER, tensorflow="2.3")
    assert plan.modules == ("mvapich2/2.3.4", "python/3.7-2019.10", "cuda/10.1.168")
    assert "tensorflow==2.3.*" in plan.recipe.packages


def test_further_options_reach_the_directives():
    plan = plan_for(
        OLD_PITZER, mem="400 gb", mail_user="me@example.org", sbatch=["--qos=high", "exclusive"], max_requeues=0
    )
    wanted = {"mem": "400G", "mail-type": "END,FAIL", "qos": "high", "exclusive": "", "no-requeue": ""}
    assert wanted.items() <= plan.directives.items()
    assert "gpuserial-quad" in plan.reasons["partition"]


def test_only_mpichs_wheel_under_srun_is_kept_off_ucx(tmp_path):
    (tmp_path / "wheel.toml").write_text('extends = "pitzer-rhel9"\nmpi.from_wheel = true\nmpi.modules = []')
    chosen = [plan_for(site).variables.get("MPIR_CVAR_CH4_NETMOD") for site in ("wheel.toml", "pitzer-rhel9", "local")]
    assert chosen == ["ofi", None, None]
