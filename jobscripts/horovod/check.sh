# A compiler that is newer than the system has a libstdc++ of its own, which must be loaded before TensorFlow loads the system's.
check_horovod() {
    local said library packages
    said=$(python -c "import horovod.tensorflow, mpi4py" 2>&1) && return
    library=$("${CXX:-c++}" -print-file-name=libstdc++.so.6)
    [[ $said =~ (GLIBCXX|CXXABI)_ && -e $library ]] || { echo "$said"; return 1; }
    packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    mkdir -p "$environment/compiler" && cp "$library" "$environment/compiler" || return
    echo "import ctypes; ctypes.CDLL('$environment/compiler/libstdc++.so.6')" > "$packages/compiler.pth"
    python -c "import horovod.tensorflow, mpi4py"
}
