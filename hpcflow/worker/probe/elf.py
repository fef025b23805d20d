"""What the dynamic loader reads in a shared library. Sites cannot be counted on for readelf or pyelftools."""

import mmap
import os
import struct
from typing import Dict, List, NamedTuple, Optional

_PT_LOAD, _PT_DYNAMIC = 1, 2
_NEEDED, _STRTAB, _STRSZ, _SONAME, _RPATH, _RUNPATH = 1, 5, 10, 14, 15, 29


class Library(NamedTuple):
    soname: Optional[str]
    needed: List[str]
    rpath: List[str]  # searched before LD_LIBRARY_PATH
    runpath: List[str]  # searched after it
    symbol_names: bytes


def read(path: str, symbols: bool = False) -> Optional[Library]:
    """None for anything that a 64-bit loader would pass over."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(data, os.path.dirname(path), symbols) if data[:6] == b"\x7fELF\x02\x01" else None
    except (OSError, ValueError, LookupError, StopIteration, struct.error):
        return None


def _parse(data: mmap.mmap, origin: str, symbols: bool) -> Library:
    table, size, count = struct.unpack_from("<Q14xHH", data, 32)
    # Each is (type, offset in the file, address, size in the file).
    segments = [struct.unpack_from("<I4xQQ8xQ", data, table + index * size) for index in range(count)]
    _, start, _, length = next(segment for segment in segments if segment[0] == _PT_DYNAMIC)
    entries: Dict[int, List[int]] = {}
    for tag, value in struct.iter_unpack("<qQ", data[start : start + length]):
        if tag == 0:
            break
        entries.setdefault(tag, []).append(value)
    address = entries[_STRTAB][0]
    strings = next(
        offset + address - base
        for kind, offset, base, size in segments
        if kind == _PT_LOAD and 0 <= address - base < size
    )

    def texts(tag: int) -> List[str]:
        return [os.fsdecode(data[strings + at : data.find(b"\0", strings + at)]) for at in entries.get(tag, [])]

    def folders(tag: int) -> List[str]:
        named = [folder for text in texts(tag) for folder in text.split(":")]
        return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in named]

    return Library(
        soname=next(iter(texts(_SONAME)), None),
        needed=texts(_NEEDED),
        rpath=[] if _RUNPATH in entries else folders(_RPATH),
        runpath=folders(_RUNPATH),
        symbol_names=data[strings : strings + entries[_STRSZ][0]] if symbols else b"",
    )
