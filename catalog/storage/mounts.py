"""Telling a disk of this machine from a mount that other machines may share."""

import os
from pathlib import Path

import psutil

# Only one kernel mounts these at a time. Any other kind is taken to be shared.
DISKS = {
    *("apfs", "bcachefs", "btrfs", "ecryptfs", "exfat", "ext2", "ext3", "ext4", "f2fs", "fat32"),
    *("fuseblk", "hfs", "hfsplus", "jfs", "msdos", "nilfs2", "ntfs", "ntfs3", "overlay", "ramfs"),
    *("refs", "reiserfs", "rootfs", "tmpfs", "ufs", "vfat", "xfs", "zfs"),
}


def is_on_own_disk(path: Path) -> bool:
    """If not, an `flock` may be granted while a process elsewhere holds it."""
    real = Path(os.path.realpath(path))
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((kinds[place] for place in (real, *real.parents) if place in kinds), "")
    return kind.lower() in DISKS
