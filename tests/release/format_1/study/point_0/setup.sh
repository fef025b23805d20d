#!/bin/bash
# Builds the workers' environment and stages their data. Does nothing when both are there.
set -eo pipefail
fail() { printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2; exit 1; }

unset PYTHONHOME PYTHONPATH
export HPCFLOW_CACHE_DIR=${HPCFLOW_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/hpcflow}
environment=${HPCFLOW_ENVIRONMENT:-$HPCFLOW_CACHE_DIR/environments/tf2.15.1-py3.11-b3c8f93a90}

# step DESCRIPTION COMMAND...: says what is being done, and keeps the output unless it fails.
step() {
    local description=$1 started=$SECONDS
    shift
    printf '  %s ... ' "$description" >&2
    if "$@" >> "$log" 2>&1; then
        echo "$((SECONDS - started)) s" >&2
        return
    fi
    { echo failed; tail -n 15 "$log"; } >&2
    [[ -z $SLURM_JOB_ID ]] ||
        fail "$description failed on a compute node, and these often cannot download (see $log)" "on the login node: bash setup.sh"
    fail "$description failed (see $log)" "check the network and free space; behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE"
}

create() { "$uv" venv --no-project --python 3.11 "$environment"; }
add() { "$uv" pip install --compile-bytecode --python "$environment/bin/python" "$@"; }

check_tools() {
    [[ $(uname -sm) == "Linux x86_64" ]] || fail "workers need Linux on x86-64, not $(uname -sm)" "use such a machine, WSL or a cluster"
    [[ $environment =~ ^/[[:alnum:]_./@+-]+$ ]] ||
        fail "an environment cannot be built in $environment" "set HPCFLOW_CACHE_DIR to an absolute path without spaces or quotes"
    uv=${HPCFLOW_UV:-uv}
    command -v "$uv" > /dev/null || fail "uv is not on the PATH" "start this folder with: hpcflow run ."
    command -v "${CXX:-c++}" > /dev/null || fail "Horovod has to be compiled, and there is no C++ compiler (${CXX:-c++})" \
        "install g++ (apt install g++, or dnf install gcc-c++), or on a cluster load a gcc module"
}

build() {
    log=$environment.log
    echo "Building the workers' environment in $environment. This takes a few minutes, once." >&2
    rm -rf "$environment" "$log"
    step "setting up Python 3.11" create
    PATH=$environment/bin:$PATH
    step "installing TensorFlow 2.15.1" add tensorflow-cpu==2.15.1 'numpy<2' 'mpich>=4.3,<6'
    step "installing build tools" add 'setuptools<80' wheel 'cmake<4' packaging ninja
    step "importing TensorFlow" python -c "import tensorflow"

    # What is compiled here belongs to this TensorFlow and this MPI, so no cache may keep it.
    step "installing mpi4py" add 'mpi4py>=4.1,<5'
    export HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITHOUT_PYTORCH=1 HOROVOD_WITHOUT_MXNET=1 HOROVOD_WITH_MPI=1 HOROVOD_WITHOUT_GLOO=1
    # Ninja, since a laptop may have no make. Unless it is quiet, Horovod passes an option that only make knows.
    export CMAKE_GENERATOR=Ninja
    step "compiling Horovod" add --no-cache-dir --no-build-isolation --config-settings=--global-option=--quiet horovod==0.28.1
    step "checking the result" python -c "import horovod.tensorflow, mpi4py"
    touch "$environment/ready"
}

is_ready() { [[ -e $1/ready && -x $1/bin/python ]]; }

# once FOLDER FUNCTION: of runs that start together, one builds and the others wait.
once() {
    { mkdir -p "${1%/*}" && touch "$1.lock"; } 2> /dev/null ||
        fail "cannot write to $HPCFLOW_CACHE_DIR" "set HPCFLOW_CACHE_DIR to a folder with 5 GB free"
    (
        flock --nonblock 9 || { echo "Waiting for another run that is building the same environment." >&2; flock 9; } ||
            fail "the file system of $HPCFLOW_CACHE_DIR has no locks" "set HPCFLOW_CACHE_DIR to a folder on another"
        is_ready "$1" || "$2"
    ) 9> "$1.lock"
}

if [[ -n $HPCFLOW_ENVIRONMENT ]]; then
    [[ -x $environment/bin/python ]] || fail "HPCFLOW_ENVIRONMENT names $environment, which has no bin/python" "correct or unset it"
elif ! is_ready "$environment"; then
    check_tools
    once "$environment" build
fi
