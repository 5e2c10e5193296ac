"""Where the members of a zip archive lie. Files from `torch.save` and `numpy.savez` are such archives."""

import struct
import zipfile
from typing import BinaryIO

# The start of a member's own header: its signature, and the lengths of the name and the padding that follow.
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def data_start(stream: BinaryIO, member: zipfile.ZipInfo) -> int:
    """The position of the member's first byte, which `zipfile` does not tell."""
    stream.seek(member.header_offset)
    signature, name, padding = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile(f"{member.filename!r} is not where the archive's directory puts it")
    return int(member.header_offset + _LOCAL_HEADER.size + name + padding)
