"""What is chosen for each shipped site can work there, on every node that the job could land on."""

from pathlib import Path

import pytest
from support import plan_for

import hpcflow
from hpcflow.findings import HpcflowError
from hpcflow.runs.folder import RunFolder
from hpcflow.sites.loader import load_site


def rendered(workload="mnist", **options):
    folder = RunFolder(hpcflow.render(workload, nodes=2, account="abc", **options).path)
    return folder.plan, folder.job_script.read_text(), folder.setup_script.read_text()


def site(text):
    Path("site.toml").write_text(text)
    return "site.toml"


def test_pitzer_is_todays_pitzer():
    ours, todays = plan_for("pitzer", nodes=2), plan_for("pitzer-rhel9", nodes=2)
    assert (ours.directives, ours.modules, ours.recipe) == (todays.directives, todays.modules, todays.recipe)
    assert load_site("pitzer").name == "pitzer"


def test_the_sites_nvcc_serves_the_build_and_is_not_loaded_in_the_job():
    plan, job, setup = rendered(cluster="pitzer-rhel9")
    assert (plan.recipe.toolkits[0], plan.recipe.gpu_code) == ("cuda/12.4.1", ("70",))
    assert "cuda/12.4.1" in setup and "cuda/" not in job
    assert "MAKEFLAGS:--j2" in setup and "gb=10" in setup


def test_a_site_without_a_toolkit_is_told_that_it_gets_no_nccl():
    plan = plan_for(site('extends = "ascend"\nmodules.available = []'), nodes=2)
    assert any("is built without NCCL" in found.message for found in plan.findings)


def test_an_nvcc_that_takes_the_sites_gcc_comes_first():
    text = 'extends = "cardinal"\nmpi.modules = ["gcc/13.2.0", "mvapich/3.0"]'
    assert plan_for(site(text), engine="horovod").recipe.toolkits[0] == "cuda/12.4.1"
    assert plan_for("cardinal", engine="horovod").recipe.toolkits[0] == "cuda/12.2.2"


def test_narval_installs_from_its_wheelhouse_over_its_own_cuda():
    plan, job, setup = rendered(cluster="narval")
    assert plan.engine == "tf" and "add --no-index tensorflow==2.15.1" in setup and "and-cuda" not in setup
    assert "cuda/12.2 cudnn/8.9.5.29 nccl/2.18.3" in job


def test_open_mpis_mpiexec_is_never_given_a_job_that_counts_gpus_in_all():
    assert plan_for("bridges2", nodes=2).directives["gpus-per-node"] == "v100-32:8"
    plan = plan_for(site('extends = "bridges2"\ngpu_request = { gpus = "{type}:{total}" }'), nodes=2)
    assert "gpus" not in plan.directives and plan.directives["gpus-per-node"] == "v100-32:8"
    assert any("cannot start in a job that asks with --gpus" in found.message for found in plan.findings)


def test_perlmutters_mpi_is_not_asked_for_what_it_was_not_linked_with():
    _, job, setup = rendered(cluster="perlmutter")
    assert "MPICH_GPU_SUPPORT_ENABLED=0" in job and "cc -shared" in setup and "\n    find_sites_own\n" in setup


@pytest.mark.parametrize(("cluster", "pinned"), [("pitzer-rhel9", True), ("bridges2", True), ("ascend", False)])
def test_cudnn_is_held_back_only_for_cards_that_it_has_dropped(cluster, pinned):
    assert ("nvidia-cudnn-cu12<9.11" in plan_for(cluster, engine="tf").recipe.packages) == pinned


def test_built_in_workloads_get_machine_code_on_h100s():
    plan = plan_for("cardinal")
    assert plan.engine == "tf" and not any("machine code" in found.message for found in plan.findings)


def test_ascend_leaves_the_cores_that_its_jobs_cannot_have():
    assert 2 * int(plan_for("ascend").directives["cpus-per-task"]) == 118


def test_an_anaconda_does_not_hide_the_sites_mpi():
    text = 'extends = "ascend"\nstacks."2.15.1".python_module = "anaconda3/2023.03"'
    assert plan_for(site(text)).modules == ("anaconda3/2023.03", "gcc/12.3.0", "mvapich/3.0")


MIXED = """extends = "ascend"
partitions.nextgen.node_types = ["nextgen", "old"]
node_types.old = {{ cores = 118, gpus = 2, gpu_model = "K20", {old} }}
node_types.nextgen = {{ {new} }}
"""


@pytest.mark.parametrize(
    ("old", "new", "directive"),
    [
        ('gres_type = "k20"', "", ("gpus-per-node", "a100:2")),
        ('gres_type = "a100"', 'features = ["ampere"]', ("constraint", "ampere")),
    ],
)
def test_a_job_is_kept_off_nodes_that_cannot_run_its_stack(old, new, directive):
    assert directive in plan_for(site(MIXED.format(old=old, new=new))).directives.items()


def test_it_is_refused_where_slurm_cannot_tell_those_nodes_apart():
    with pytest.raises(HpcflowError, match=r"could be given nodes where .*K20"):
        plan_for(site(MIXED.format(old='gres_type = "a100"', new="")))
