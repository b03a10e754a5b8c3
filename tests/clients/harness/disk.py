"""An ext4 file system of a test's own, on a loop device. Needs root."""

import fcntl
import os
import struct
import subprocess
from pathlib import Path

from harness.client import eventually

FS_IOC_SHUTDOWN = 0x8004587D
DROP_UNSYNCED = struct.pack("I", 2)


class LoopDisk:
    def __init__(self, home: Path, mib: int) -> None:
        self._image = home / "disk.img"
        self.root = home / "disk"
        self.root.mkdir()
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", self._image, f"{mib}M"], check=True)
        self.mount()

    def mount(self) -> None:
        subprocess.run(["mount", "-o", "loop", self._image, self.root], check=True)

    def unmount(self) -> None:
        """A killed node's rings hold its files for a moment longer."""
        eventually(lambda: subprocess.run(["umount", "-q", self.root], check=False).returncode == 0, "the unmount")

    def cut_power(self) -> None:
        """From here on nothing reaches the disk, and what was not synced never will."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, FS_IOC_SHUTDOWN, DROP_UNSYNCED)
        finally:
            os.close(descriptor)

    def remove(self) -> None:
        self.unmount()
        self._image.unlink()
