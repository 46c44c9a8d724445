"""What `group_unskew.py` must write, from a plain loop."""

import sys
import zlib

source, output = sys.argv[1:]
groups: dict[bytes, tuple[int, int]] = {}
with open(source, "rb") as lines:
    for line in lines:
        key = line[: line.index(b"\t")]
        count, checksum = groups.get(key, (0, 0))
        groups[key] = count + 1, zlib.crc32(line[:-1], checksum)
with open(output, "w") as file:
    for key, (count, checksum) in groups.items():
        file.write(f"{key.decode()}\t{count}\t{checksum}\n")
