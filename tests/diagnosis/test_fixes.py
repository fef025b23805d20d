"""The forms of a cause that have a fix of their own."""

import re

import pytest
from support import ROOT
from support.logs import raised, why

PACKAGE = "/env/site-packages/tiler.py"
# By cause: a part of the fix, and the log that should get it.
FORMS = {
    "mpi-launch-failure": {
        "MPICH_GPU_SUPPORT_ENABLED=0": "GPU_SUPPORT_ENABLED is requested, but GTL library is not linked",
        "UCX_NET_DEVICES": "Error: ucp_ep_create(proc=0) failed: Destination is unreachable",
        "TF_CONFIG": raised("UnavailableError: failed to connect to all addresses"),
        "host file": "ssh: Could not resolve hostname n1:4: Name or service not known",
        "calculate the port": "E0101 10:00:00.1 7 tcp_server_posix.c:2] bind addr=[::]:2222: Address already in use",
    },
    "no-network": {
        "Try again later": raised("urllib.error.HTTPError: HTTP Error 503: Service Unavailable"),
    },
    "permission-denied": {
        "staff": raised("PermissionError: Permission denied: '/apps/site-packages/six.py'"),
    },
    "file-not-found": {
        "makedirs": raised("OSError: [Errno 2] No such file or directory: 'a/b'", "open(b, 'w')"),
        "path of the script": "python3: can't find '__main__' module in '/s/tiles'",
    },
    "python-exception": {
        "message says": raised("ValueError: tiles must be square", "raise ValueError(said)"),
        "MPLBACKEND=Agg": "qt.qpa.xcb: could not connect to display",
        "keep labels below": raised("RuntimeError: CUDA error: device-side assert triggered"),
        "command line": raised("ValueError: no such tiler", file=PACKAGE),
        "smaller input": raised("ValueError: GraphDef cannot be larger than 2GB."),
        "what the file contains": raised("KeyError: 'x is not a file in the archive'"),
        "TF_USE_LEGACY_KERAS=1": "ValueError: Attempt to convert a value (PerReplica:{",
    },
    "python-import-error": {
        "release": raised("TypeError: pad() got an unexpected keyword argument", "tf.pad(x, v=1)"),
        "PYTHONNOUSERSITE": raised(
            "ImportError: libm.so: cannot open shared object", file="/u/.local/lib/python3/a.py"
        ),
        "headless": raised("ImportError: libGL.so.1: cannot open shared object file"),
        "python -m": raised("ImportError: attempted relative import with no known parent package"),
        "beside the script": raised("ImportError: No module named 'tiling'"),
        "pip check": raised("AttributeError: 'Dense' object has no attribute '_nodes'", file=PACKAGE),
    },
    "gpu-not-visible": {
        "ask for GPUs": raised(
            "InvalidArgumentError: Cannot assign a device to node 'a': Could not satisfy explicit device "
            "specification '/device:GPU:0' because no devices matching that specification are registered"
        ),
        "--gpus-per-node": raised("RuntimeError: Command ['tile'] exited 1") + "Error: no GPU device found",
    },
    "nccl-failure": {
        "1777": "NCCL WARN Call to shm_open failed : Permission denied",
    },
    "unknown": {
        "CUDA_LAUNCH_BLOCKING": raised("InternalError: CUDA_ERROR_ILLEGAL_ADDRESS"),
    },
    "cuda-library-missing": {
        "CUDA": "assigned to /device:GPU:0 but available devices are [ /device:CPU:0, /device:XLA_GPU:0 ]",
    },
    "host-out-of-memory": {
        "fewer helper": raised("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
    },
    "disk-quota": {
        "TMPDIR": "sort: cannot create temporary file in '/tmp': No space left on device",
        "inside a container": raised("OSError: [Errno 28] No space left on device"),
    },
    "horovod-build-mismatch": {
        "HOROVOD_WITH_MPI=1": raised("ValueError: MPI support has not been built."),
    },
    "shell-error": {
        "python SCRIPT.py": "./tile.py: line 1: import: command not found\n./tile.py: line 4: syntax error near `('",
        "empty variable": "srun: fatal: No command given to execute.",
    },
    "container-failure": {
        "./NAME.sqsh": "slurmstepd: error: pyxis: failed to import docker image",
    },
}


@pytest.mark.parametrize(("cause", "fix"), [(cause, fix) for cause, forms in FORMS.items() for fix in forms])
def test_a_known_form_of_a_fault_gets_its_own_fix(cause, fix):
    found = why(FORMS[cause][fix] + "\n")
    assert found.cause == cause and fix in found.fix


def test_a_download_that_setup_could_not_make_is_known_in_the_words_of_any_release():
    (today,) = re.findall(r'"(on a compute node, [^"]*download)"', (ROOT / "jobscripts/setup/step.sh").read_text())
    for words in today, "on a compute node, and these often cannot download":
        assert why(f"error: installing TensorFlow failed {words} (see build.log)\n").cause == "no-network"
