# Horovod's last release is older than this TensorFlow, so its source is patched on the way to CMake:
# - Its operations for XLA, which are off unless asked for, use headers that are gone. They are left out.
# - TensorFlow's headers need HighwayHash's, which its own flags do not name.
# - TensorFlow has dropped the function that gave a stream's CUDA handle. The stream itself is asked instead.
port_source() {
    export HOROVOD_CMAKE=$environment/bin/port-horovod
    cat > "$HOROVOD_CMAKE" << 'END'
#!/bin/sh
set -e
if [ -e "$1/CMakeLists.txt" ]; then
    sed -i -e '/xla_mpi_ops\.cc/d' \
        -e 's|^include_directories(SYSTEM \(${Tensorflow_INCLUDE_DIRS}\))|include_directories(SYSTEM \1 \1/external/highwayhash)|' \
        "$1/horovod/tensorflow/CMakeLists.txt"
    sed -i -e 's|^GpuStreamHandle AsGpuStreamValue(.*|template <class S> GpuStreamHandle HandleOf(S* s) { return GpuStreamHandle(s->platform_specific_handle().stream); }|' \
        -e 's/AsGpuStreamValue/HandleOf/' "$1/horovod/tensorflow/mpi_ops.cc"
fi
exec "${0%/*}/cmake-for-horovod" "$@"
END
    chmod +x "$HOROVOD_CMAKE"
}
