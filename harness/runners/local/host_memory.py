"""The host memory that this process may use."""

from pathlib import Path, PurePosixPath

import psutil

_PROCESS_CGROUP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return physical memory in bytes, or the lower cgroup v2 limit of a container or a Slurm job."""
    limits = [psutil.virtual_memory().total]
    if _PROCESS_CGROUP.exists():
        cgroup = PurePosixPath(_PROCESS_CGROUP.read_text().rpartition("0::/")[2].strip())
        paths = (_CGROUP_ROOT / directory / "memory.max" for directory in (cgroup, *cgroup.parents))
        values = (path.read_text().strip() for path in paths if path.exists())
        limits += [int(value) for value in values if value.isdigit()]
    return min(limits)
