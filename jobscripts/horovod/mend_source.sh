# Horovod's source is unpacked only while pip builds it. So it is patched when Horovod calls CMake:
# - GCC 14 refuses a line of its FlatBuffers.
# - It tries and turns on any nvcc that it finds, even with nothing to compile, and always over the compiler of its other code.
# - Debugging symbols cost memory, of which a login node allows little.
# - Without GPUs, its file for XLA has nothing but slow #include lines.
# - Most of the time goes to reading the same headers for each of 25 files. So they are compiled as two groups, with
#   the same flags. The files for GPUs and for TensorFlow stay apart, which limits the memory of each compiler.
mend_source() {
    export HOROVOD_CMAKE=$environment/bin/cmake-for-horovod
    cat > "$HOROVOD_CMAKE" << 'END'
#!/bin/sh
[ -e "$1/CMakeLists.txt" ] || exec cmake "$@"
sed -i 's/const size_type count_;/size_type count_;/' "$1/third_party/flatbuffers/include/flatbuffers/stl_emulation.h"
if ! env | grep -q '^HOROVOD_GPU_[A-Z]*=.'; then
    sed -i '/^ *\(check\|enable\)_language(CUDA)/d' "$1/CMakeLists.txt"
    sed -i '/xla_mpi_ops\.cc/d' "$1/horovod/tensorflow/CMakeLists.txt"
fi
[ -z "$CUDAHOSTCXX" ] || sed -i "s|^set(CMAKE_CUDA_HOST_COMPILER .*|set(CMAKE_CUDA_HOST_COMPILER $CUDAHOSTCXX)|" "$1/CMakeLists.txt"
cat >> "$1/horovod/tensorflow/CMakeLists.txt" << 'GROUPS'

if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.18)
    set_target_properties(${TF_TARGET_LIB} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    foreach(source ${SOURCES})
        if(source MATCHES "/(bayesian_optimization|gaussian_process|parameter_manager)[.]cc$")
            set_source_files_properties(${source} PROPERTIES UNITY_GROUP tuning)
        elseif(NOT source MATCHES "(gpu|cuda|hip|ccl|ddl|nvtx|gloo)[^/]*$")
            set_source_files_properties(${source} PROPERTIES UNITY_GROUP core)
        endif()
    endforeach()
endif()
GROUPS
exec cmake "$@" "-DCMAKE_CXX_FLAGS_RELWITHDEBINFO=-O3 -DNDEBUG"
END
    chmod +x "$HOROVOD_CMAKE"
}
