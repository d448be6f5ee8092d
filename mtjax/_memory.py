"""Refusing a problem before the operating system kills it."""

import re
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.core
import psutil

_ALWAYS_FITS = 2**26
_ROOT = Path("/")

# By the controller that /proc/self/cgroup names, which in version 2 is none: where the groups are
# mounted, the files of the limit and of what is in use, and the part of that which is only cache.
_CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": (
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_inactive_file",
    ),
}


def _text(file: Path) -> str:
    return file.read_text() if file.is_file() else ""


def _number(file: Path, label: str = "") -> int | None:
    found = re.search(rf"^{label} *(\d+)", _text(file), re.MULTILINE)
    return int(found[1]) if found else None


def _left_by_control_groups() -> Iterator[int]:
    """The free bytes under each limit of this process's groups, and of the groups above them."""
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in _CONTROL_GROUPS.keys() & controllers.split(","):
            mount, limit_file, usage_file, cache_label = _CONTROL_GROUPS[controller]
            own = Path(path.lstrip("/"))
            for group in (_ROOT / mount / one for one in (own, *own.parents)):
                if (limit := _number(group / limit_file)) is not None:
                    usage = _number(group / usage_file) or 0
                    yield limit - usage + (_number(group / "memory.stat", cache_label) or 0)


def _available() -> int:
    with jax.core.eval_context():
        statistics = jax.device_put(0).device.memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    free = [psutil.virtual_memory().available, *_left_by_control_groups()]
    if (cap := _number(_ROOT / "proc/self/limits", "Max address space")) is not None:
        free.append(cap - psutil.Process().memory_info().vms)
    return max(min(free), 0)


def fits_memory(size: int | float) -> bool:
    """Whether `size` bytes are free on the default device."""
    return size <= _ALWAYS_FITS or size <= _available()


def require_memory(size: int | float, what: str, remedy: str) -> None:
    if not fits_memory(size):
        raise MemoryError(
            f"{what} needs about {min(size, 1e300) / 1e9:,.4g} GB of memory, "
            f"and {_available() / 1e9:.3g} GB is free. {remedy}"
        )
