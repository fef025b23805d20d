# Horovod's call of CMake is where its source lies unpacked, and can be put right:
# - GCC 14 refuses a line of its FlatBuffers.
# - It turns on any nvcc that it finds, even with nothing to compile, and always over the compiler of its other code.
# - Debugging symbols cost memory, of which a login node allows little.
mend_source() {
    export HOROVOD_CMAKE=$environment/bin/cmake-for-horovod
    cat > "$HOROVOD_CMAKE" << 'END'
#!/bin/sh
[ -e "$1/CMakeLists.txt" ] || exec cmake "$@"
sed -i 's/const size_type count_;/size_type count_;/' "$1/third_party/flatbuffers/include/flatbuffers/stl_emulation.h"
[ -n "$HOROVOD_GPU_OPERATIONS$HOROVOD_GPU_ALLREDUCE" ] || sed -i '/enable_language(CUDA)/d' "$1/CMakeLists.txt"
[ -z "$CUDAHOSTCXX" ] || sed -i "s|^set(CMAKE_CUDA_HOST_COMPILER .*|set(CMAKE_CUDA_HOST_COMPILER $CUDAHOSTCXX)|" "$1/CMakeLists.txt"
exec cmake "$@" "-DCMAKE_CXX_FLAGS_RELWITHDEBINFO=-O3 -DNDEBUG"
END
    chmod +x "$HOROVOD_CMAKE"
}
