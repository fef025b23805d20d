# A site's own Horovod and mpi4py were built for its network and its GPUs, so they are kept if they are on one MPI.
first_mpi() { grep -oE -m 1 '/[^ ]*/libmpi(ch|_cray|_gnu[_0-9]*)?\.so[.0-9]*' | xargs -r realpath; }

# mpi_of MODULE: the MPI that it loads, without starting it. Nothing, if the module is not the site's.
mpi_of() {
    python - "$1" "$environment" 2> /dev/null << 'END' | first_mpi
import importlib, sys
if sys.argv[1] == "mpi4py.MPI":
    importlib.import_module("mpi4py").rc(initialize=False)
if not importlib.import_module(sys.argv[1]).__file__.startswith(sys.argv[2] + "/"):
    print(open("/proc/self/maps").read())
END
}

# It sets $own_horovod and $own_mpi4py.
find_sites_own() {
    local horovod mpi4py loaded
    horovod=$(mpi_of horovod.tensorflow) || true
    mpi4py=$(mpi_of mpi4py.MPI) || true
    loaded=$(echo 'int MPI_Finalize(void); int main() { return MPI_Finalize(); }' > "$environment/trial.c" &&
        mpicc -o "$environment/trial" "$environment/trial.c" &> /dev/null && ldd "$environment/trial" | first_mpi) || true
    [[ -z $horovod || ($horovod != "$mpi4py" && $horovod != "$loaded") ]] || own_horovod=1 loaded=$horovod
    [[ -z $mpi4py || $mpi4py != "$loaded" ]] || own_mpi4py=1
    [[ -z $own_horovod$own_mpi4py ]] || echo "  keeping the site's own${own_horovod:+ Horovod}${own_horovod:+${own_mpi4py:+ and}}${own_mpi4py:+ mpi4py}" >&2
}
