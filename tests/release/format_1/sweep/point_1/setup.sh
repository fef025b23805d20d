#!/bin/bash
# Builds the workers' environment and stages their data. Does nothing when both are there.
set -eo pipefail
fail() { printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2; exit 1; }

unset PYTHONHOME PYTHONPATH
# shellcheck source=/dev/null
type module &> /dev/null || source "/etc/profile.d/lmod.sh" || fail "there is no module command" "use a login node of the cluster"
module load mvapich2/2.3.4 python/3.6-conda5.2 cuda/9.2.88 || fail "a module did not load" "see: module spider"
# A load can succeed and yet swap another module out.
modules=(mvapich2/2.3.4 python/3.6-conda5.2 cuda/9.2.88)
for name in "${modules[@]}"; do
    module is-loaded "$name" || fail "the module $name did not stay loaded" "see: module spider $name"
done
[[ -n $HPCFLOW_CACHE_DIR || ! -w "/fs/ess/PAS1234" ]] || HPCFLOW_CACHE_DIR="/fs/ess/PAS1234/$(id -un)/hpcflow"
[[ -n $HPCFLOW_CACHE_DIR || ! -w "/fs/scratch/PAS1234" ]] || HPCFLOW_CACHE_DIR="/fs/scratch/PAS1234/$(id -un)/hpcflow"
export HPCFLOW_CACHE_DIR=${HPCFLOW_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/hpcflow}
environment=${HPCFLOW_ENVIRONMENT:-$HPCFLOW_CACHE_DIR/environments/tf1.9.0-py3.6-6fed094ef2}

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

create() {
    python -m venv --without-pip "$environment" || return
    # TensorFlow stays the module's. --system-site-packages would miss it if the module is itself a virtual environment.
    local packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    echo "import site; site.addsitedir('$(python -c "$packages")')" > "$("$environment/bin/python" -c "$packages")/module.pth"
    "$environment/bin/python" -m pip --version || "$environment/bin/python" -m ensurepip || return
    add pip==21.3.1
}
add() { "$environment/bin/python" -m pip install --no-cache-dir "$@"; }

check_tools() {
    [[ $(uname -sm) == "Linux x86_64" ]] || fail "workers need Linux on x86-64, not $(uname -sm)" "use such a machine, WSL or a cluster"
    [[ $environment =~ ^/[[:alnum:]_./@+-]+$ ]] ||
        fail "an environment cannot be built in $environment" "set HPCFLOW_CACHE_DIR to an absolute path without spaces or quotes"
    export CC=gcc CXX=g++ # TensorFlow's compiler, whatever the default modules set
    command -v make > /dev/null || fail "Horovod is built with make, and there is none" "load a module that has it"
    command -v "${CXX:-c++}" > /dev/null || fail "Horovod has to be compiled, and there is no C++ compiler (${CXX:-c++})" \
        "install g++ (apt install g++, or dnf install gcc-c++), or on a cluster load a gcc module"
    command -v mpicxx > /dev/null || fail "Horovod is built on MPI, and there is no mpicxx" "name the MPI module in the site file"
}

build() {
    log=$environment.log
    echo "Building the workers' environment in $environment. This takes a few minutes, once." >&2
    rm -rf "$environment" "$log"
    step "setting up Python 3.6" create
    PATH=$environment/bin:$PATH
    step "installing build tools" add setuptools==59.6.0 wheel==0.37.1 cloudpickle==2.2.1 psutil==5.9.8 six

    # A login node has no GPU driver, without which TensorFlow 1 does not import. The toolkit's stub stands in.
    if nvcc=$(command -v nvcc) && [[ -e ${nvcc%/bin/*}/lib64/stubs/libcuda.so ]]; then
        mkdir "$environment/stubs"
        ln -s "${nvcc%/bin/*}/lib64/stubs/libcuda.so" "$environment/stubs/libcuda.so.1"
        export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$environment/stubs
    fi
    step "importing TensorFlow" python -c "import tensorflow"

    # What is compiled here belongs to this TensorFlow and this MPI, so no cache may keep it.
    step "compiling mpi4py" add --no-cache-dir --no-deps --ignore-installed --no-binary mpi4py --no-build-isolation mpi4py==3.1.6
    export HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITHOUT_PYTORCH=1 HOROVOD_WITHOUT_MXNET=1 HOROVOD_WITH_MPI=1 HOROVOD_WITHOUT_GLOO=1
    export CPPFLAGS='-include stdexcept'
    step "compiling Horovod" add --no-cache-dir --no-build-isolation horovod==0.16.4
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
