# Whichever libstdc++ is loaded first serves all, and Horovod needs its compiler's. So the newest is loaded as Python starts.
prefer_newest_libstdcxx() {
    local library found
    found=$(
        for library in "$("${CXX:-c++}" -print-file-name=libstdc++.so.6)" /usr/lib{64,/*-gnu}/libstdc++.so.6 \
            $(python -c 'import ctypes; ctypes.CDLL("libstdc++.so.6"); print(open("/proc/self/maps").read())' | grep -o '/.*libstdc++.*' | uniq); do
            [[ ! -e $library ]] || echo "$(grep -aoE 'GLIBCXX_3\.4\.[0-9]+' "$library" | sort -V | tail -n 1) $library"
        done | sort -V
    )
    library=${found##*$'\n'}
    [[ ${found%% *} != "${library%% *}" ]] || return 0
    mkdir -p "$environment/compiler" && cp "${library#* }" "$environment/compiler/libstdc++.so.6" || return
    echo "import ctypes; ctypes.CDLL('$environment/compiler/libstdc++.so.6')" > "$1/compiler.pth"
}

# It notes what was built, for each run's probe.json.
check_horovod() {
    local packages
    packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    prefer_newest_libstdcxx "$packages" || return
    python -c "$noting_imports"'
import json, os, sys
import horovod.tensorflow as hvd, mpi4py
nccl = int(hvd.nccl_built()) if hasattr(hvd, "nccl_built") else None
given = {"toolkit": "HOROVOD_CUDA_HOME", "gpu_code": "HOROVOD_BUILD_CUDA_CC_LIST"} if nccl else {}
with open(sys.argv[1], "w") as file:
    json.dump(dict({name: os.environ.get(given[name]) for name in given}, horovod=os.path.dirname(hvd.__file__), nccl=nccl), file)
' "$packages/hpcflow-built.json"
}
