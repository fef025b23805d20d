"""The rungs of the login node, by themselves, on real Lmod."""

from functools import partial
from pathlib import Path

import pytest
from support import need_slurm
from support.doctor import CAMPUS

from hpcflow.checkup import software
from hpcflow.checkup.candidate import Candidate
from hpcflow.checkup.login import Login
from hpcflow.checkup.search import Search
from hpcflow.sandbox import modules


@pytest.fixture
def cluster(monkeypatch, tmp_path, worker_environment):
    """Call it with the modules that there are, and what is wrong with Campus. Returns the site, and the catalogue."""
    need_slurm()
    Path("python").mkdir()
    Path("python/python").symlink_to(worker_environment / "bin/python")
    Path("mpi").mkdir()
    Path("mpi/mpicc").touch(0o755)
    for name, value in modules.write(tmp_path / "Core", [], {}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    behind = {"python": tmp_path / "python", "mpich": tmp_path / "mpi", "openmpi": tmp_path / "mpi"}

    def make(names, wrong=""):
        for name in names.split():
            path = tmp_path / f"{name if name.count('/') == 2 else f'Core/{name}'}.lua"
            family = path.parent.name
            lines = [f'prepend_path("PATH", "{behind[family]}")'] if family in behind else []
            lines += [f'prepend_path("MODULEPATH", "{tmp_path}/gcc-{path.stem}")'] if family == "gcc" else []
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(lines))
        Path("given.toml").write_text(f'extends = "{CAMPUS}"\n{wrong}')
        return Candidate("given.toml", None, None), Login().catalogue()

    return make


def mended(candidate, catalogue):
    search = Search(partial(software.load_modules, Login()), partial(software.module_alternatives, catalogue), 24)
    return search.mend(candidate).values


def test_in_a_hierarchy_the_mpi_comes_with_its_compiler(cluster):
    found = mended(*cluster("gcc/12.3.0 gcc/13.2.0 gcc-13.2.0/openmpi/5.0.2 python/3.11"))
    assert found["mpi"] == {
        "modules": ["gcc/13.2.0", "openmpi/5.0.2"],
        "family": "openmpi",
        "pmi": "pmix",
        "options": [],
    }


def test_a_module_that_gives_another_python_than_is_listed(cluster):
    found = mended(*cluster("gcc/12.3.0 mpich/4.3 python/3.11", 'stacks."2.15.1".python = "3.10"'))
    assert found == {"stacks": {"2.15.1": {"python": "3.11"}}}


def test_without_any_mpi_the_other_engine_is_taken(cluster):
    assert mended(*cluster("gcc/12.3.0 python/3.11")) == {"defaults": {"engine": "tf"}}


def test_a_cuda_that_is_gone_is_replaced_only_by_one_that_the_rules_allow(cluster):
    wrong = 'stacks."2.15.1" = { cuda = "12.2", cudnn = "8.9", cuda_modules = ["cuda/12.2.2"] }'
    found = mended(*cluster("gcc/12.3.0 mpich/4.3 python/3.11 cuda/11.8.0 cuda/12.4.1 cuda/13.0.1", wrong))
    assert found == {"stacks": {"2.15.1": {"cuda_modules": ["cuda/12.4.1"], "cuda": "12.4.1"}}}


def test_a_toolkit_that_the_site_file_lacks_is_found_for_nccl(cluster):
    candidate, catalogue = cluster("cuda/11.8.0 cuda/12.6.2")
    (change,) = software.toolkit_for_nccl(catalogue, candidate)
    assert (candidate.plan.recipe.toolkits, candidate.changed(change).plan.recipe.toolkits) == ((), ("cuda/12.6.2",))


def test_a_place_without_room_gives_way_to_scratch(cluster, monkeypatch, tmp_path):
    candidate, _ = cluster("gcc/12.3.0 mpich/4.3 python/3.11", 'storage.project = "/dev/pts"')
    monkeypatch.delenv("HPCFLOW_CACHE_DIR")
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "/proc/none")
    login = Login()
    search = Search(partial(software.check_storage, login), lambda one, _: software.other_storage(login, one), 8)
    assert search.mend(candidate).values == {"storage": {"project": "$SCRATCH"}}
