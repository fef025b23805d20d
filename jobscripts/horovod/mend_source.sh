# GCC 14 refuses a line of the FlatBuffers in Horovod's source. Horovod's call of CMake is where that source lies unpacked.
mend_source() {
    export HOROVOD_CMAKE=$environment/bin/cmake-for-horovod
    cat > "$HOROVOD_CMAKE" << 'END'
#!/bin/sh
header=$1/third_party/flatbuffers/include/flatbuffers/stl_emulation.h
[ ! -e "$header" ] || sed -i 's/const size_type count_;/size_type count_;/' "$header"
exec cmake "$@"
END
    chmod +x "$HOROVOD_CMAKE"
}
