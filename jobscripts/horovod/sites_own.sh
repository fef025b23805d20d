# A site's own Horovod and mpi4py were built for its network and its GPUs, so they are kept if they are on one MPI.
mpi_in() { ldd "$@" 2> /dev/null | awk '$1 ~ /^libmpi(ch|_cray|_gnu[_0-9]*)?\.so/ && $3 ~ /^\// { print $3; exit }' | xargs -r realpath; }
mpi_of() {
    local folder
    folder=$(python -c "import os, $1 as it; print(os.path.dirname(it.__file__))" 2> /dev/null | tail -n 1) &&
        [[ $folder != "$environment"/* ]] && mpi_in "$folder"/*.so
}

# It sets $own_horovod and $own_mpi4py.
find_sites_own() {
    local horovod mpi4py loaded
    horovod=$(mpi_of horovod.tensorflow) || true
    mpi4py=$(mpi_of mpi4py) || true
    loaded=$(echo 'int MPI_Finalize(void); int main() { return MPI_Finalize(); }' > "$environment/trial.c" &&
        mpicc -o "$environment/trial" "$environment/trial.c" &> /dev/null && mpi_in "$environment/trial") || true
    [[ -z $horovod || ($horovod != "$mpi4py" && $horovod != "$loaded") ]] || own_horovod=1 loaded=$horovod
    [[ -z $mpi4py || $mpi4py != "$loaded" ]] || own_mpi4py=1
    [[ -z $own_horovod$own_mpi4py ]] || echo "  keeping the site's own${own_horovod:+ Horovod}${own_horovod:+${own_mpi4py:+ and}}${own_mpi4py:+ mpi4py}" >&2
}
