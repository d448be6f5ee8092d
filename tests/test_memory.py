"""The memory guard under control groups, on made-up system files."""

import pytest

from mtjax import _memory

MB = 10**6
VERSION_2 = {
    "proc/self/cgroup": "0::/jobs/mine\n",
    "sys/fs/cgroup/jobs/mine/memory.max": "max\n",
    "sys/fs/cgroup/jobs/memory.max": f"{500 * MB}\n",
    "sys/fs/cgroup/jobs/memory.current": f"{400 * MB}\n",
    "sys/fs/cgroup/jobs/memory.stat": f"anon 1\nactive_file 7\ninactive_file {100 * MB}\n",
}
# In a container the process's own group is mounted at the top.
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{500 * MB}\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{400 * MB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 3\ntotal_inactive_file {100 * MB}\n",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_limit_less_what_is_in_use_counts(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_memory, "_ROOT", tmp_path)
    assert _memory.fits_memory(200 * MB)
    with pytest.raises(MemoryError, match=r"0\.2 GB is free"):
        _memory.require_memory(201 * MB, "This", "")
