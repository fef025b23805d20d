"""setup.sh builds the workers' environment, or says why it could not."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, Shell, finish, need_hosts

import hpcflow


def test_a_missing_compiler_says_what_to_install(tmp_path):
    run = hpcflow.render("mnist")
    shell = Shell(dict(os.environ)).changed(HPCFLOW_CACHE_DIR=tmp_path / "cache", CXX="no-such-compiler")
    result = shell("hpcflow", "run", run.path, status=1)
    assert "no C++ compiler" in result.stderr
    assert "apt install g++" in result.stderr
    assert not (tmp_path / "cache").exists()


@pytest.fixture
def slow_installer(tmp_path):
    """Stands in for uv, whose real work takes minutes, and notes each environment that it is asked to make."""
    installer = tmp_path / "uv"
    installer.write_text(
        '#!/bin/bash\n[[ $* != *horovod* ]] || env > "$0.env"\necho "$*" >> "$0.calls"\n'
        '[[ -z $FAILS || $* != *$FAILS* ]] || { echo "$SAYS"; exit 1; }\n[[ $1 == venv ]] || exit 0\n'
        f'echo made >> {tmp_path}/made; sleep 1; mkdir -p "$5/bin"; ln -s /bin/true "$5/bin/python"\n'
    )
    installer.chmod(0o755)
    return Shell(dict(os.environ)).changed(HPCFLOW_CACHE_DIR=tmp_path / "cache", HPCFLOW_UV=installer, CXX="true")


def test_runs_that_start_together_build_once(slow_installer):
    processes = [slow_installer.start("bash", hpcflow.render("mnist").path / "setup.sh") for _ in range(3)]
    said = "".join(finish(process).stderr for process in processes)
    assert Path("made").read_text() == "made\n"
    assert said.count("compiling Horovod") == 1
    assert slow_installer("bash", hpcflow.render("mnist").path / "setup.sh").stderr == ""


@pytest.fixture
def gpu_build(slow_installer, tmp_path):
    """Builds for V100s. Its nvcc takes only the compilers that $TAKES matches. Returns what was said, and exported."""
    for name in (
        "cuda/include/cuda_runtime.h",
        "nccl/include/nccl.h",
        "nccl/lib/libnccl.so.2",
        "new/g++",
        "cuda/bin/nvcc",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch(0o755)
    Path("cuda/bin/nvcc").write_text('#!/bin/bash\n[[ $1 == --version ]] && echo "release 12.4" || [[ $2 == $TAKES ]]')
    Path("gpu.toml").write_text('extends = "local"\nnode_types.here = { gpus = 1, gpu_model = "V100" }')
    path = f"{tmp_path}/new:{tmp_path}/cuda/bin:{os.environ['PATH']}"

    def build(**variables):
        shell = slow_installer.changed(PATH=path, NCCL_HOME=tmp_path / "nccl", CXX="g++", TAKES="*").changed(
            **variables
        )
        said = shell("bash", hpcflow.render("mnist", cluster="gpu.toml").path / "setup.sh").stderr
        return said, dict(line.partition("=")[::2] for line in Path("uv.env").read_text().splitlines())

    return build


def test_horovod_is_built_with_a_wheels_nccl_for_the_sites_gpus(gpu_build, tmp_path):
    said, exported = gpu_build()
    assert f"will use the NCCL in {tmp_path}/nccl, and the nvcc in {tmp_path}/cuda" in said
    assert (exported["HOROVOD_GPU_OPERATIONS"], exported["HOROVOD_BUILD_CUDA_CC_LIST"]) == ("NCCL", "70")
    assert Path(exported["HOROVOD_NCCL_LIB"], "libnccl.so").resolve() == tmp_path / "nccl/lib/libnccl.so.2"


def test_an_nvcc_that_refuses_the_modules_compiler_gets_the_systems(gpu_build):
    assert gpu_build(TAKES="/usr/*")[1]["CUDAHOSTCXX"] == "/usr/bin/g++"


@pytest.mark.parametrize(
    ("variables", "why"), [({"NCCL_HOME": None}, "no NCCL was found"), ({"TAKES": "none"}, "or every g++ that is here")]
)
def test_without_nccl_the_build_goes_on_and_says_why(gpu_build, variables, why):
    said, exported = gpu_build(**variables)
    assert "through host memory" in said and why in said and "HOROVOD_GPU_OPERATIONS" not in exported


def test_too_little_room_is_found_before_anything_is_installed(slow_installer, tmp_path):
    need_hosts()
    Path("cache").mkdir()
    script = f"mount -t tmpfs -o size=100M none cache && bash {hpcflow.render('mnist').path}/setup.sh"
    result = slow_installer("unshare", "--mount", "sh", "-c", script, status=1)
    assert "the environment needs 3 GB" in result.stderr and not Path("uv.calls").exists()


def test_a_library_clash_is_not_blamed_on_the_network(slow_installer):
    says = "libssl.so.3: version `OPENSSL_3.2.0' not found (required by libcurl.so.4)"
    result = slow_installer.changed(FAILS="horovod", SAYS=says)(
        "bash", hpcflow.render("mnist").path / "setup.sh", status=1
    )
    assert "two copies of a library clash" in result.stderr


def test_a_build_that_fails_on_a_compute_node_says_so_and_is_made_again(slow_installer):
    setup = hpcflow.render("mnist").path / "setup.sh"
    result = slow_installer.changed(FAILS="tensorflow", SAYS="cause: dns error", SLURM_JOB_ID=1)(
        "bash", setup, status=1
    )
    assert "failed on a compute node" in result.stderr
    slow_installer("bash", setup)
    assert Path("made").read_text() == "made\nmade\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("common.h:12:3: error: 'runtime_error' is not a member of 'std'", "failed in the compiler"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "memory ran out"),
        ("a.cc:1:1: fatal error: error writing to /tmp/cc.s: No space left on device", "disk or its quota is full"),
        ("mpi_ops.cc:1:10: fatal error: Python.h: No such file or directory", "has no headers"),
        ("ImportError: libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "an older libstdc++"),
        ("Caused by: dns error", "a download did not work"),
        ("ERROR: No matching distribution found for horovod==0.28.1", "no versions that fit"),
        ("Could NOT find MPI_CXX (missing: MPI_CXX_WORKS)", "does not know"),
    ],
)
def test_a_failed_build_names_its_cause_and_its_log(slow_installer, line, cause):
    result = slow_installer.changed(FAILS="horovod", SAYS=line)(
        "bash", hpcflow.render("mnist").path / "setup.sh", status=1
    )
    (error,) = [said for said in result.stderr.splitlines() if said.startswith("error: compiling Horovod failed")]
    (log,) = Path().absolute().glob("cache/environments/*.log")
    assert all(part in error for part in (cause, line, str(log)))
    assert ("network" in result.stderr) == ("download" in cause)


def test_a_second_try_keeps_what_was_installed(slow_installer):
    setup = hpcflow.render("mnist").path / "setup.sh"
    slow_installer.changed(FAILS="horovod")("bash", setup, status=1)
    slow_installer.changed(CXXFLAGS="-O1")("bash", setup)
    calls = Path("uv.calls").read_text()
    assert [calls.count(word) for word in ("venv ", "tensorflow-cpu", "horovod==")] == [1, 1, 2]
    assert "CXXFLAGS=-O1 -include stdexcept" in Path("uv.env").read_text()


@pytest.mark.full
@pytest.mark.parametrize("release", [11, 13, 14])
def test_two_workers_train_from_empty_caches_with_this_gcc(release, tmp_path):
    """The other tests build with Debian 12's, which is 12."""
    compiler = ROOT / f".cache/gcc{release}/bin"
    if not (compiler / "c++").exists():
        pytest.skip(f"needs conda-forge's gxx={release}, which .ci/full installs")
    shell = Shell(dict(os.environ)).changed(
        PATH=f"{compiler}:{os.environ['PATH']}", HPCFLOW_CACHE_DIR=tmp_path / "cache"
    )
    assert shell("c++", "-dumpversion").stdout.startswith(str(release))
    try:
        assert "completed, 2 workers" in shell("hpcflow", "run", "mnist", "--workers-per-node", "2").stdout
    finally:
        subprocess.run(["rm", "-rf", tmp_path / "cache"], check=True)


@pytest.mark.full
def test_the_compilers_libstdcxx_wins_over_an_older_one_that_is_loaded_first(worker_environment, tmp_path):
    """As under an older Anaconda, where grpc loads conda's before Horovod asks for its compiler's."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    shell = Shell(dict(os.environ))
    shell("micromamba", "create", "-qy", "-p", tmp_path / "old", "-c", "conda-forge", "libstdcxx-ng=11.2.0")
    shell(worker_environment / "bin/python", "-m", "venv", "--without-pip", "env")
    (own,), (inherited,) = (root.glob("lib/*/site-packages") for root in (tmp_path / "env", worker_environment))
    (own / "module.pth").write_text(f"{inherited}\n")
    shell = shell.changed(LD_LIBRARY_PATH=tmp_path / "old/lib", PATH=f"{tmp_path}/env/bin:{os.environ['PATH']}")
    importing = ["python", "-c", "import grpc, horovod.tensorflow"]
    assert "GLIBCXX_3.4.30" in shell(*importing, status=1).stderr
    shell("bash", "-c", f"environment={tmp_path}/env; source {ROOT}/jobscripts/horovod/check.sh; check_horovod")
    shell(*importing)
