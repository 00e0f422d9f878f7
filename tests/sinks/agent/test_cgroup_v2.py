"""Version 2 against a fake tree, laid out as the kernel's cgroup-v2 guide describes. No real kernel checks this."""

import os
from pathlib import Path

import pytest

from paceline.sinks.agent.isolation import AGENT_LEAF, describe, find_cgroups
from paceline.sinks.supervisor.cgroups import Cgroup, Parents
from paceline.sinks.supervisor.records import Limits

FILES = {
    "cpu": ("cpu.weight", "cpu.max", "cpu.idle"),
    "memory": ("memory.max", "memory.swap.max", "memory.oom.group"),
    "pids": ("pids.max",),
}


def make_group(folder: Path, controllers: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cgroup.controllers").write_text(" ".join(controllers))
    limits = (file for name in controllers for file in FILES[name])
    for file in ("cgroup.procs", "cgroup.subtree_control", "cgroup.type", *limits):
        (folder / file).touch()


@pytest.fixture(autouse=True)
def kernel(monkeypatch: pytest.MonkeyPatch) -> None:
    """A new group gets the files of just those controllers that its parent has enabled."""

    def create(group: Cgroup) -> None:
        (folder,) = set(map(Path, group.place["paths"].values()))
        make_group(folder, (folder.parent / "cgroup.subtree_control").read_text().replace("+", "").split())

    monkeypatch.setattr(Cgroup, "create", create)


def machine(root: Path, own: str = "/paceline.service", controllers: str = "cpu memory pids") -> tuple[Path, Path]:
    """The agent's /proc/self, and its service's cgroup, in which it is alone."""
    proc, service = root / "proc", root / "the groups/paceline.service"
    make_group(service, controllers.split())
    (service / "cgroup.procs").write_text(f"{os.getpid()}\n")
    proc.mkdir(exist_ok=True)
    (proc / "cgroup").write_text(f"0::{own}\n")
    (proc / "mountinfo").write_text(f"35 24 0:30 / {root}/the\\040groups rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n")
    return proc, service


def test_the_agent_moves_to_a_leaf_and_each_run_gets_its_limits(tmp_path: Path) -> None:
    proc, service = machine(tmp_path)
    found = find_cgroups(proc)
    assert found
    assert describe(found) == "cgroup v2"
    assert (service / AGENT_LEAF / "cgroup.procs").read_text() == str(os.getpid())

    def settings(name: str, limits: Limits) -> dict[str, str]:
        folder = Path(Parents().group_for(name, found, limits).place["paths"]["cpu"])
        assert (folder.parents[1], (folder.parent / "cpu.weight").read_text()) == (service, "800")
        return {file: text for files in FILES.values() for file in files if (text := (folder / file).read_text())}

    assert settings(
        "a", Limits(cpu=2500, node_cpu=8000, quota=True, memory=1 << 30, processes=99, revocable=False)
    ) == {
        "cpu.weight": "250",
        "cpu.max": "250000 100000",
        "memory.max": "1073741824",
        "memory.swap.max": "0",
        "memory.oom.group": "1",
        "pids.max": "99",
    }
    revocable = settings("b", Limits(cpu=2500, node_cpu=8000, quota=False, memory=0, processes=99, revocable=True))
    assert revocable == {"cpu.weight": "1", "cpu.idle": "1", "memory.oom.group": "1", "pids.max": "99"}


def test_changed_limits_leave_nothing_of_the_old_ones(tmp_path: Path) -> None:
    found = find_cgroups(machine(tmp_path)[0])
    assert found
    old = Limits(cpu=2500, node_cpu=8000, quota=True, memory=1 << 30, processes=99, revocable=False)
    group = Parents().group_for("a", found, old)
    files = [
        Path(group.place["paths"]["cpu"], name) for name in ("cpu.weight", "cpu.max", "memory.max", "memory.swap.max")
    ]
    for file in files:
        file.write_text("")  # a write to a real one replaces it
    group.change_limits(old, {**old, "cpu": 500, "quota": False, "memory": 0})
    assert [file.read_text() for file in files] == ["50", "max", "max", "max"]


def test_an_agent_that_starts_in_the_leaf_uses_the_same_base(tmp_path: Path) -> None:
    proc, service = machine(tmp_path, own=f"/paceline.service/{AGENT_LEAF}", controllers="memory pids")
    found = find_cgroups(proc)
    assert found == {"version": 2, "paths": {"memory": str(service), "pids": str(service)}}
    assert describe(found) == "cgroup v2 (no cpu)"


def test_a_group_shared_with_other_processes_is_left_alone(tmp_path: Path) -> None:
    proc, service = machine(tmp_path)
    (service / "cgroup.procs").write_text(f"{os.getppid()}\n{os.getpid()}\n")
    assert find_cgroups(proc) is None
    assert (service / "cgroup.subtree_control").read_text() == ""
    assert not (service / AGENT_LEAF).exists()


def test_usage_and_memory_kills_are_read(tmp_path: Path) -> None:
    (tmp_path / "cpu.stat").write_text("usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000\n")
    (tmp_path / "memory.current").write_text("1000\n")
    (tmp_path / "memory.stat").write_text("anon 600\nfile 400\ninactive_anon 9\ninactive_file 300\nactive_file 100\n")
    (tmp_path / "memory.events").write_text("low 0\nhigh 0\nmax 12\noom 3\noom_kill 2\noom_group_kill 1\n")
    group = Cgroup({"version": 2, "paths": dict.fromkeys(FILES, str(tmp_path))})
    assert (group.cpu_seconds(), group.working_set(), group.memory_kills()) == (2.5, 700, 2)
