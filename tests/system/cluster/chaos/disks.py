"""Disks that lose what was not synced when their power is cut.

Each is an ext4 file system on a loop device, mounted for one host only. The power is cut as the
kernel's own file system tests do it: by the ioctl that stops all writing without a last flush.
"""

import fcntl
import os
import shutil
import struct
import subprocess
from pathlib import Path

from tests.rig.tools import ToolMissing

_SHUT_DOWN = 0x8004587D  # EXT4_IOC_SHUTDOWN
_WITHOUT_FLUSH = 2  # EXT4_GOING_FLAGS_NOLOGFLUSH
_SIZE = "8G"  # The image is sparse.


def require_disks():
    if not (os.access("/dev/loop-control", os.W_OK) and shutil.which("mkfs.ext4")):
        raise ToolMissing("a power cut needs root, loop devices and mkfs.ext4")


class Disk:
    """It is mounted at `path`, and goes away with the host's namespace."""

    def __init__(self, host, path):
        self._host, self._path = host, path
        # The image is in memory, where a sync is quick and leaves the machine's own disk alone.
        self._image = path.with_name("disk") / "image"
        for directory in (path, self._image.parent):
            directory.mkdir()
        self._run("mount", "-t", "tmpfs", "tmpfs", self._image.parent)
        self._run("mkfs.ext4", "-q", "-E", "lazy_journal_init", self._image, _SIZE)
        self._mount()

    def cut_power(self):
        """Call this once the processes that use the disk are dead."""
        handle = os.open(f"/proc/{self._host.pid}/root{self._path}", os.O_RDONLY)
        try:
            # On any other file system, the ioctl would stop the machine's own disk.
            device = os.fstat(handle).st_dev
            loop = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop")
            assert (loop / "backing_file").read_text().strip() == str(self._image)
            fcntl.ioctl(handle, _SHUT_DOWN, struct.pack("I", _WITHOUT_FLUSH))
        finally:
            os.close(handle)
        self._run("umount", self._path)
        self._mount()

    def _mount(self):
        # The image has no cache of its own to flush, so barriers would only cost time.
        self._run("mount", "-o", "loop,nobarrier,noatime,noinit_itable", self._image, self._path)

    def _run(self, *argv):
        done = subprocess.run([*self._host.launcher("/"), *argv], capture_output=True, text=True)
        assert done.returncode == 0, f"{argv}\n{done.stderr}"


def give_disks(cluster):
    """A disk for the store of each broker. The brokers must not have started yet."""
    stores = sorted(config.with_name("store") for config in cluster.files.glob("*/nats.conf"))
    return [Disk(b.host, store) for b, store in zip(cluster.brokers, stores, strict=True)]


def cut_power(brokers, disks):
    """All brokers die at once, and lose what they had not synced."""
    for broker in brokers:
        broker.process.kill()
    for broker, disk in zip(brokers, disks, strict=True):
        broker.process.wait()
        disk.cut_power()
