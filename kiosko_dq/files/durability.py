"""Flushes files and directories to the disk, so that they survive a power cut."""

import os
from pathlib import Path


def flush_directory(directory: Path) -> None:
    """Make the entries of `directory` survive a power cut."""
    # Windows cannot open a directory. NTFS journals the entries itself.
    if os.name == "nt":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_tree(root: Path) -> None:
    """Make `root` and every file and directory under it survive a power cut."""
    for directory, _, file_names in root.walk(top_down=False):
        for file_name in file_names:
            with (directory / file_name).open("r+b", buffering=0) as stream:
                os.fsync(stream.fileno())
        flush_directory(directory)
