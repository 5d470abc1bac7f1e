"""Files and folders, on a file system or on S3."""

from cytoscale.locations.durability import begin_sync, sync
from cytoscale.locations.files import (
    AnyPath,
    Location,
    absolute,
    each,
    files_under,
    is_inside,
    location,
    move,
    read_range,
    relative,
    remove,
    replacing,
    stamp_of,
    version_of,
    write_whole,
)
from cytoscale.locations.s3 import S3Path

__all__ = [
    "AnyPath",
    "Location",
    "S3Path",
    "absolute",
    "begin_sync",
    "each",
    "files_under",
    "is_inside",
    "location",
    "move",
    "read_range",
    "relative",
    "remove",
    "replacing",
    "stamp_of",
    "sync",
    "version_of",
    "write_whole",
]
