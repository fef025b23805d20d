"""Logs of jobs that hpcflow never saw. The expected causes are model-labelled."""

import csv
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.logs import TRAINING, raised, why

import hpcflow
from hpcflow.logfiles import signatures
from hpcflow.worker.supervision import placement

NOISE = """\
2024-01-01 10:00:00.1: E cuda_dnn.cc:9261] Unable to register cuDNN factory: Attempting to register factory
2024-01-01 10:00:00.2: I cudart_stub.cc:31] Could not find cuda drivers on your machine, GPU will not be used.
2024-01-01 10:00:00.3: W dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: no such file
AttributeError: 'MessageFactory' object has no attribute 'GetPrototype'
"""
LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-01-01T11:00:00 DUE TO TIME LIMIT ***\n"
GPU = "I gpu_device.cc:1929] Created device /job:localhost/replica:0/task:0/device:GPU:0 with 100 MB memory\n"
SHUT_DOWN = "UnknownError: Horovod has been shut down. This was caused by an exception on one of the ranks"
STALL = "W stall_inspector.cc:107] tensors ... are waiting for remainder of ranks for more than 60 seconds.\n"
NO_DEVICE = "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected\n"
NO_DRIVER = "E cuda_driver.cc:265] failed call to cuInit: UNKNOWN ERROR (303)\n"
TOO_LARGE = "srun: error: Unable to create step for job 7: Memory required by task is not available\n"
NO_MODULE = 'Lmod has detected the following error: The following module(s) are unknown: "cuda/9.2.8"\n'
SKIPPING = "Skipping registering GPU devices...\n"


WORDINGS = {
    "time-limit": [
        LIMIT + "srun: error: n1: task 0: Killed",
        "[2025-01-01T00:00:00.1] error: *** STEP 7.0 ON n1 CANCELLED AT 2025 DUE TO TIME LIMIT ***",
    ],
    "preempted": [LIMIT.replace("TIME LIMIT", "PREEMPTION") + raised("BrokenPipeError: [Errno 32] Broken pipe")],
    "node-failure": [
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***",
        "n1:1:2 [0] NCCL WARN NET/IB : Got completion from peer n2 with error 12\nsrun: error: Node failure on n2",
        "ORTE has lost communication with a remote daemon.",
    ],
    "cancelled": [TRAINING + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2024-01-01T11:00:00 ***"],
    "host-out-of-memory": [
        "slurmstepd: error: StepId=7.0 exceeded memory limit (9 > 8), being killed",
        TRAINING + "srun: error: n1: task 0: Killed",
        "slurmstepd: error: Detected 2 oom-kill event(s) in StepId=7.batch. ",
        "/var/spool/slurmd/job7/slurm_script: line 9: 4242 Killed                  python t.py",
        raised("numpy.core._exceptions._ArrayMemoryError: Unable to allocate 90.1 GiB for an array"),
        raised("ResourceExhaustedError: OOM when allocating tensor with shape[9] on /device:CPU:0 by allocator cpu"),
    ],
    "module-not-found": [
        'These module(s) or extension(s) exist but cannot be loaded as requested: "a"',
        "ERROR: Unable to locate a modulefile for 'cudnn/8'\n" + SKIPPING + TRAINING,
        "slurm_script: line 5: module: command not found\n" + raised("SyntaxError: invalid syntax"),
    ],
    "module-conflict": [
        'Lmod has detected the following error: Cannot load module "a/1" because these module(s) are loaded:',
        "Lmod has detected the following error: You can only have one MPI module loaded at a time.",
        "ERROR: Module cannot be loaded due to a conflict.\n" + raised("ImportError: No module named numpy"),
        "  1) CUDA/11.2 => CUDA/10.1\n" + raised("ImportError: libcudart.so.11.0: cannot open shared object file"),
        "cuda/9(12):ERROR:150: Module 'cuda/9' conflicts with the currently loaded module(s) 'cuda/10'",
    ],
    "disk-quota": [
        TRAINING + raised("OSError: [Errno 28] No space left on device"),
        "W op_kernel.cc:1] ckpt; Disk quota exceeded\n" + raised("RuntimeError: Can't decrement id ref count"),
    ],
    "driver-too-old": [
        raised("InternalError: cudaGetDevice() failed. Status: CUDA driver version is insufficient for CUDA runtime"),
        "failed call to cuInit: CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE\n" + TRAINING,
        raised("InternalError: the provided PTX was compiled with an unsupported toolchain"),
    ],
    "gpu-too-new": [
        raised("InternalError: no kernel image is available for execution on the device"),
        "TensorFlow was not built with CUDA kernel binaries compatible with compute capability 12.0.\n"
        + GPU
        + raised("InternalError: 'cuLaunchKernel(function)' failed with 'CUDA_ERROR_INVALID_HANDLE'"),
        "Successfully opened dynamic library libcudart.so.10.1\nname: GeForce RTX 3090 computeCapability: 8.6\n"
        + raised("InternalError: Blas GEMM launch failed"),
    ],
    "gpu-too-old": [
        "Ignoring visible gpu device (device: 0, name: K10) with Cuda compute capability 3.0.\n" + TRAINING
    ],
    "gpu-out-of-memory": [
        raised("ResourceExhaustedError: Graph execution error:") + "Out of memory while trying to allocate 9 bytes.",
        "failed to allocate 15G from device: CUDA_ERROR_OUT_OF_MEMORY\nEpoch 1/5\n"
        + raised("UnknownError: Failed to get convolution algorithm."),
        "n1:1:2 [0] alloc.h:50 NCCL WARN Cuda failure 'out of memory'\n" + raised("UnknownError: ncclAllReduce failed"),
    ],
    "cudnn-mismatch": [
        "Could not load library libcudnn_cnn_train.so.8. Error: /a/libcudnn_cnn_train.so.8: undefined symbol: _ZN5",
        raised("FailedPreconditionError: Graph execution error:") + "DNN library initialization failed.",
    ],
    "cuda-library-missing": [
        raised("ImportError: Traceback (most recent call last):")
        + raised("ImportError: libcudnn.so.7: cannot open shared object file: No such file or directory"),
        "Could not load dynamic library 'libcudnn.so.8'; dlerror: no such file\n" + SKIPPING + TRAINING + LIMIT,
        raised("InternalError: Graph execution error:") + "libdevice not found at ./libdevice.10.bc",
    ],
    "gpu-not-visible": [
        NO_DEVICE + TRAINING,
        "CUDA_VISIBLE_DEVICES=0\n" + NO_DRIVER + TRAINING,
        NO_DEVICE + raised("IndexError: list index out of range", "use(gpus[0])"),
        "Could not load dynamic library 'libcudart.so.11.0'; dlerror: no such file\n"
        "Could not load dynamic library 'libcuda.so.1'; dlerror: libcuda.so.1: cannot open shared object file",
        raised("IndexError: list index out of range", "use(gpus[hvd.local_rank()])"),
        "Num GPUs Available:  0\n" + TRAINING,
    ],
    "horovod-build-mismatch": [
        raised("ImportError: Extension horovod.tensorflow has not been built: mpi_lib.so not found"),
        raised("NotFoundError: libtensorflow_framework.so.1: cannot open shared object file"),
        raised("ValueError: Horovod has not been built with MPI support."),
    ],
    "no-network": [
        raised("socket.gaierror: [Errno -2] Name or service not known") + raised("OSError: cannot fetch the model"),
        "WARNING: Retrying after 'Failed to establish a new connection'\nERROR: No matching distribution found for x",
        "Downloading data\n" + raised("urllib.error.URLError: <urlopen error [Errno 110] Connection timed out>"),
    ],
    "mpi-launch-failure": [
        "slurmstepd: error: mpi/pmi2: value not properly terminated in client request",
        "Abort(16): Fatal error in internal_Init_thread: Runtime environment uses unsupported PMI version PMIx.",
        "srun: error: Invalid MPI type 'pmix', --mpi=list for acceptable types",
        "ORTE was unable to reliably start one or more daemons.",
        TOO_LARGE + "At least one pair of MPI processes are unable to reach each other for",
        "mpirun has detected an attempt to run as root.",
    ],
    "python-import-error": [
        raised("ModuleNotFoundError: No module named 'cv2'"),
        NO_MODULE + raised("ImportError: numpy.core.multiarray failed to import"),
        raised("TypeError: Descriptors cannot be created directly."),
        raised("ImportError: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.21' not found"),
    ],
    "python-exception": [
        NO_DEVICE + raised("KeyError: 'lr'"),
        NO_MODULE + TRAINING + raised("_queue.Empty"),
        raised("InvalidArgumentError: Graph execution error:") + "Incompatible shapes: [32] vs. [16]",
    ],
    "loss-diverged": [
        TRAINING + "step 6 loss nan\naccuracy: 0.1\nmodel saved",
        TRAINING + "9/9 - 1s - loss: inf - val_loss: inf\n" + LIMIT,
        raised("NanLossDuringTrainingError: NaN loss during training."),
    ],
    "file-not-found": [
        "python: can't open file '/home/u/t.py': [Errno 2] No such file or directory\nJob finished",
        raised("OSError: SavedModel file does not exist at: nets/7/{saved_model.pbtxt|saved_model.pb}"),
        "FATAL:   could not open image /s/tf.sif: failed to retrieve path: lstat /s/tf.sif: no such file or directory",
    ],
    "submission-refused": [
        TRAINING + "sbatch: error: QOSMaxSubmitJobPerUserLimit",
        "srun: error: Unable to allocate resources: Requested node configuration is not available",
    ],
    "step-too-large": [
        TOO_LARGE + "An ORTE daemon has unexpectedly failed after launch and before",
        "srun: Job 7 step creation temporarily disabled, retrying (Requested nodes are busy)\n" + LIMIT,
    ],
    "conda-not-activated": [
        "CommandNotFoundError: Your shell has not been properly configured to use 'conda activate'."
    ],
    "shell-error": ["/var/spool/slurmd/job7/slurm_script: 4: source: not found\n" + raised("ImportError: no keras")],
    "container-failure": ["FATAL:   container creation failed: mount /proc/self/fd/3: no loop devices available"],
    "locked-memory-limit": [
        "libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.\n*** An error occurred in MPI_Init_thread",
        "n1:1:2 [0] NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory\n"
        + raised("UnknownError: ncclAllReduce failed: unhandled system error"),
    ],
    "too-many-open-files": [raised("ResourceExhaustedError: tiles/7.tfrecord; Too many open files")],
    "thread-limit": [
        "OpenBLAS blas_thread_init: pthread_create failed for thread 9 of 64\n" + raised("KeyboardInterrupt"),
        "slurm_script: fork: retry: Resource temporarily unavailable",
    ],
    "file-system-error": [TRAINING + raised("OSError: [Errno 108] Cannot send after transport endpoint shutdown")],
    "hdf5-locking": [raised("BlockingIOError: [Errno 11] Unable to create file (unable to lock file, errno = 11)")],
    "permission-denied": [
        raised("PermissionError: [Errno 13] Permission denied: '/logs'"),
        raised("OSError: [Errno 30] Read-only file system: '/opt/cache'"),
    ],
    "corrupt-data": [
        raised("OSError: Unable to open file (truncated file: eof = 96, stored_eof = 2048)"),
        TRAINING + "Error reported to Coordinator: DataLossError, truncated record at 4096\nstep 6 loss 0.1",
        raised("InvalidArgumentError: Graph execution error:") + "jpeg::Uncompress failed. Invalid JPEG data",
    ],
    "illegal-instruction": ["srun: error: n1: task 0: Illegal instruction (core dumped)"],
    "driver-mismatch": ["Failed to initialize NVML: Driver/library version mismatch\n" + NO_DEVICE + TRAINING],
    "gpu-busy": [raised("InternalError: failed call to cuDevicePrimaryCtxRetain: CUDA_ERROR_DEVICE_UNAVAILABLE")],
    "keras-3": [
        raised("ValueError: Argument(s) not recognized: {'lr': 0.1}"),
        raised("ImportError: `keras.optimizers.legacy` is not supported in Keras 3."),
    ],
    "nccl-failure": [
        "n1:1:2 [0] bootstrap.cc:40 NCCL WARN Bootstrap : no socket interface found\n" + SHUT_DOWN,
        raised("InternalError: Graph execution error:") + "NCCL: unhandled system error",
        "n1:1:2 [0] NCCL WARN socketStartConnect: exceeded retries (20000)\n" + LIMIT,
    ],
    "rank-stalled": [
        TRAINING + STALL + "Stalled ranks:\n3: [HorovodAllreduce]\n" + LIMIT,
        'One or more rank (marked by "!") is stalled for longer than 300 seconds.\n' + raised(SHUT_DOWN),
    ],
    "unknown": [
        TRAINING + "srun: error: n1: task 2: Segmentation fault (core dumped)",
        raised(SHUT_DOWN),
        TRAINING + "ERROR: the tile server hung up\nDone",
        TRAINING + raised("InternalError: stream did not block host until done"),
        TRAINING + "Traceback (most recent call last):",
        "srun: error: n1: task 1: Aborted\nsrun: error: n1: task 0: Killed",
        "reading the tiles\nEpoch 1/5",
        NO_DRIVER + TRAINING + "srun: error: n1: task 0: Segmentation fault",
    ],
    "none": [
        TRAINING,
        "Could not load dynamic library 'libcudart.so.11.0'; dlerror: no such file\n" + TRAINING,
        GPU + NO_DEVICE + TRAINING,
        NO_DRIVER + TRAINING,
        TRAINING + "Mean absolute error on the tiles: 0.31\nError file: job.err",
        "  1) CUDA/11.2 => CUDA/10.1\n" + TRAINING + "slurmstepd: error: acct_gather_profile/influxdb: no answer",
        "partition: cpu\n" + NO_DEVICE + TRAINING,
        "ERROR: the tile server hung up\n" + TRAINING,
        "step 0 loss inf\n" + TRAINING + "val loss: nan",
        "srun: Job 7 step creation temporarily disabled, retrying\nsrun: Step created for job 7\nDone",
        "Allocator (GPU_0_bfc) ran out of memory. The caller indicates that this is not a failure\n" + TRAINING,
        "failed to allocate 15G from device: CUDA_ERROR_OUT_OF_MEMORY\n" + TRAINING,
        STALL + "Missing ranks:\n1: [HorovodBroadcast]\n" + TRAINING,
        raised("ImportError: No module named tkinter") + TRAINING,
        "n1:1:2 [0] NCCL WARN Failed to open libibverbs.so[.1]\nmean_squared_error: 0.3\nerror rate: 0.1",
        LIMIT.replace("TIME LIMIT", "PREEMPTION") + "I cpu_feature_guard.cc:182] optimized\n" + TRAINING,
    ],
}


@pytest.mark.parametrize("label", ["", "[1,2]<stderr>:", " 2: "])
@pytest.mark.parametrize(
    ("cause", "text"), [pytest.param(c, t, id=f"{c}-{i}") for c, texts in WORDINGS.items() for i, t in enumerate(texts)]
)
def test_a_wording_gets_its_cause(cause, text, label):
    found = why("".join(label + line for line in (NOISE + text).splitlines(keepends=True)))
    assert found.cause == cause
    assert cause == "none" or (found.fix and found.evidence)
    assert not any("Unable to register" in line for line in found.evidence)


def test_every_cause_has_a_wording_and_is_documented():
    named = {signature.cause for signature in signatures.signatures()[0]} - {None}
    assert named == set(signatures.causes()) == set(WORDINGS) - {"none", "unknown"}
    page = Path(__file__).parents[2].joinpath("docs/reference/failure-causes.md").read_text()
    assert [cause for cause in WORDINGS if f"`{cause}`" not in page] == []


def test_the_first_rank_to_fail_is_found_among_a_thousand_echoes():
    echoes = [raised(SHUT_DOWN, label=f"[1,{rank}]<stderr>:") for rank in range(1000) if rank != 517]
    found = why("".join([raised("ValueError: bad shard", label="[1,517]<stderr>:"), *echoes]))
    assert (found.cause, found.worker) == ("python-exception", 517)
    assert found.evidence[0].endswith('File "t.py", line 9, in <module>')
    assert found.place == "job.out, line 4"
    echoes.insert(600, raised("ValueError: bad shard", label="[1,517]<stderr>:"))
    assert why("".join(echoes)).worker == 517


def test_a_cause_is_shown_with_the_exception_that_it_led_to():
    found = why(
        "job.sh: line 4: env/bin/activate: No such file or directory\n" + raised("ImportError: No module named a")
    )
    assert found.message.endswith("so its packages were missing, which led to ImportError: No module named a")


def test_a_worker_that_srun_killed_for_anothers_exception_is_not_out_of_memory():
    found = why("hpcflow: worker 1 failed: KeyError: 'lr'\nsrun: error: n1: task 0: Exited with exit code 137")
    assert (found.cause, found.worker) == ("python-exception", 1)


def test_a_numpy_that_is_too_new_for_tensorflow_is_named():
    found = why(raised("AttributeError: 'builtin_function_or_method' object has no attribute '_tf_api_names'"))
    assert (found.cause, found.fix) == ("python-import-error", "pip install 'numpy<2.6'")


def test_a_stall_is_blamed_on_the_rank_that_is_missing():
    assert why(f"0: {STALL}0: Missing ranks:\n0: 12: [HorovodAllreduce]\n{LIMIT}").worker == 12


def test_a_passing_stall_is_not_blamed_for_the_time_limit():
    assert why(STALL + TRAINING + LIMIT).cause == "time-limit"


@pytest.mark.parametrize(
    ("text", "cluster", "fix"),
    [
        (NO_MODULE, "owens", "module load cuda/9.2.88"),
        (raised("ImportError: libcublas.so.9.0: cannot open shared object file"), "owens", "module load cuda/9.0.176"),
        (raised("ImportError: libcublas.so.9.0: cannot open shared object file"), None, "load CUDA 9.0"),
        ("TensorFlow 2.13.1 on /apps/cuda/12.4\n" + SKIPPING, None, "use CUDA 11.8"),
        ("TensorFlow 2.13.1\n" + SKIPPING, "pitzer-rhel9", "module load python/3.10 cuda/11.8.0"),
        ("Loaded runtime CuDNN library: 8.0.5 but source was compiled with: 8.1.0.", None, "cuDNN 8.1 or a later 8.x"),
        (raised("ModuleNotFoundError: No module named 'sklearn'"), None, "pip install scikit-learn"),
    ],
)
def test_the_fix_is_for_this_site_and_these_versions(text, cluster, fix):
    assert fix in why(text, cluster=cluster).fix


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.replace(b"\n", b"\r\n"),
        lambda log: log.replace(b"\n", b"\r"),
        lambda log: log.decode().encode("utf-16"),
        lambda log: log.replace(b"OOM", b"\x1b[1;31mOOM\x1b[0m"),
        lambda log: random.Random(0).randbytes(10**6) + b"\n" + log + b"\0" * 10**6,
        lambda log: b"#" * (2**18 - 110) + log.replace(b"\n", b" "),
    ],
)
def test_bytes_colours_and_line_ends_do_no_harm(change):
    found = why(change(raised("ResourceExhaustedError: OOM when allocating tensor").encode()))
    assert found.cause == "gpu-out-of-memory"
    assert "\x1b" not in str(found)


def test_what_cannot_be_named_shows_the_last_lines_that_matter(cli):
    Path("slurm-42.out").write_text("reading shard 7\nsrun: error: n1: task 2: Bus error\n" + NOISE)
    result = cli("why", "42", "--json")
    assert result.returncode == 3
    assert result.json()["evidence"] == ["reading shard 7", "srun: error: n1: task 2: Bus error"]
    assert (result.json()["cause"], result.json()["worker"]) == ("unknown", 2)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("", "gpu-not-visible"),
        (
            "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***",
            "gpu-not-visible",
        ),
        ("srun: error: n1: task 0: Segmentation fault", "unknown"),
    ],
)
def test_an_allowed_fallback_to_the_cpu_explains_slowness_but_no_crash(ending, cause, capsys):
    placement.without_gpu("2.0.0", allow_cpu=True)
    assert why(f"{capsys.readouterr().err}{ending}\n").cause == cause


@pytest.mark.parametrize("line", ["Mean absolute error (train/test): 0.19 | 0.32", "Train Loss (Test Loss): 0.4 (0.5)"])
def test_a_figure_with_brackets_in_its_name_is_progress(line):
    assert why(f"{line}\n").cause == "none"


def test_an_empty_or_missing_log_is_not_called_healthy(cli):
    assert why("").cause == why(random.Random(0).randbytes(9999)).cause == "unknown"
    assert cli("why", "nothing.out").returncode == 2


@pytest.mark.parametrize("mebibytes", [64, pytest.param(1024, marks=pytest.mark.full)])
def test_a_huge_log_takes_little_memory(mebibytes):
    block = ((NOISE + TRAINING + STALL) * 2000).encode()[: 2**20]
    with open("huge.out", "wb") as file:
        file.writelines([block] * (mebibytes // 2))
        file.write(b"\n" + raised("OSError: [Errno 122] Disk quota exceeded").encode())
        file.writelines([b"x" * 2**20] * (mebibytes // 2))
    code = "import hpcflow; print(hpcflow.why('huge.out').cause, open('/proc/self/status').read())"
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert said.startswith("disk-quota")
    assert int(re.search(r"VmHWM:\s+(\d+) kB", said)[1]) < 100_000
    os.remove("huge.out")


@pytest.mark.full
@pytest.mark.parametrize("folder", ["logs", "logs_2"])
def test_the_labelled_logs(shared_cases, folder):
    for row in csv.DictReader((shared_cases / folder / "index.csv").read_text().splitlines()):
        found = hpcflow.why(shared_cases / folder / row["file"])
        assert found.cause == row["cause"], row["file"]
        assert re.search(row.get("must_mention", ""), f"{found.message} {found.fix}", re.IGNORECASE), row["file"]
