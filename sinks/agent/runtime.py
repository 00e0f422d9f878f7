"""Runs tasks in podman or Docker. A job's words reach it only as the value of a `--flag=`, or after `--`."""

import hashlib
import os
import re
import resource
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct

from paceline.events.errors import InputError, PacelineError
from paceline.events.specs import ENTRY_POINT
from paceline.sinks.agent.open_files import GIVEN_LIMIT
from paceline.sinks.supervisor.cgroups import cpu_shares
from paceline.sinks.supervisor.records import (
    ENV_FILE,
    FIRST_TO_BE_KILLED,
    MARKER,
    OUT,
    Container,
    Limits,
    Start,
    starting_folder,
)

KINDS = ("podman", "docker")
_TRIAL_TIMEOUT = 30.0
_TRIAL_LIMITS = Limits(cpu=1000, node_cpu=1000, quota=False, memory=256 << 20, processes=64, revocable=False)
_HOST_PROGRAMS = ("/usr", "/bin", "/lib", "/lib64")
_VARIABLES = re.compile(
    r"PATH|HOME|TMPDIR|XDG_\w+|DBUS_\w+|DOCKER_\w+|CONTAINERS_\w+|REGISTRY_AUTH_FILE|(?i:\w+_proxy)"
)
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@+-]*")
_LOCAL_FILES = re.compile(r"(dir|oci|oci-archive|docker-archive|docker-daemon|containers-storage|ostree|sif|tarball):")
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,62}")

log = structlog.get_logger(__name__)


class Mount(Struct, frozen=True):
    source: str
    target: str
    writable: bool = False


class Runtime(Struct, frozen=True, kw_only=True):
    """With `own_cgroups` the runtime enforces the limits. Without, a container goes in its run's cgroup."""

    kind: str
    command: tuple[str, ...]
    env: dict[str, str]
    own_cgroups: bool
    init: bool

    def contain(
        self, start: Start, image: str, mounts: Sequence[Mount], gpus: Sequence[str], host: str, confined: bool
    ) -> Start:
        """The same run, in a container."""
        if not _IMAGE.fullmatch(image) or _LOCAL_FILES.match(image):
            raise PacelineError(f"its image is {image!r}, which is not the name of an image")
        folder = start["env"][MARKER]
        name, pid_file = self._name(folder), f"{folder}/container.pid"
        program, *arguments = start["command"] or [ENTRY_POINT]
        flags = [
            f"--name={name}",
            *self.confinement(start["limits"]),
            *_identity(start, host),
            *(self._least_rights(start) if confined else []),
            *_variables(start, len(gpus)),
            *map(_mount, (Mount(folder, folder), Mount(f"{folder}/{OUT}", f"{folder}/{OUT}", writable=True), *mounts)),
            *self._devices(gpus),
            *(["--entrypoint="] if program != ENTRY_POINT else []),
            *([] if self.own_cgroups else [f"--pidfile={pid_file}"]),
        ]
        create = [*self.command, "create", *flags, "--", image, *filter(None, [program]), *arguments]
        inspect = [*self.command, "inspect", "--format={{.State.OOMKilled}}", name]
        at_once = ["--time=0"] if self.kind == "podman" else []
        container = Container(
            image=image,
            env=self.env,
            prepare=[create] if self.own_cgroups else [create, [*self.command, "init", name]],
            pid_file=pid_file,
            ask_memory_kill=inspect if self.own_cgroups else [],
            remove=[*self.command, "rm", "--force", "--volumes", *at_once, name],
        )
        return {
            **start,
            "command": [*self.command, "start", "--attach", name],
            "container": container,
            "cgroups": None if self.own_cgroups else start["cgroups"],
        }

    def inside(self, folder: Path, command: Sequence[str]) -> tuple[str, ...]:
        """What runs a command in the container of the run with this folder."""
        return (*self.command, "exec", "--", self._name(str(folder)), *command)

    def confinement(self, limits: Limits) -> Iterator[str]:
        yield from ("--network=host", "--log-driver=none", "--security-opt=no-new-privileges")
        if self.init:
            yield "--init"  # process 1 ignores a SIGTERM that it has no handler for
        if limits["revocable"]:
            yield f"--oom-score-adj={FIRST_TO_BE_KILLED}"
        if self.kind == "podman":
            yield from _own_ulimits()
        if not self.own_cgroups:
            yield "--cgroups=disabled"
            return
        yield f"--cpu-shares={cpu_shares(0 if limits['revocable'] else limits['cpu'])}"
        yield f"--pids-limit={limits['processes']}"
        if limits["memory"]:
            yield from (f"--memory={limits['memory']}", f"--memory-swap={limits['memory']}")
        if limits["quota"]:
            yield f"--cpus={max(limits['cpu'], 10) / 1000}"

    def _least_rights(self, start: Start) -> Iterator[str]:
        """An unprivileged agent's podman maps root to the agent's user. Docker's root is the machine's."""
        if start["user"] or self.kind == "docker":
            yield "--cap-drop=all"
        if not start["user"] and self.kind == "docker":
            yield f"--user={os.geteuid()}:{os.getegid()}"

    def _name(self, folder: str) -> str:
        return f"paceline-{folder.rpartition('.')[2]}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"

    def _devices(self, gpus: Sequence[str]) -> list[str]:
        if self.kind == "podman":
            return [f"--device=nvidia.com/gpu={gpu}" for gpu in gpus]
        return [f'--gpus="device={",".join(gpus)}"'] if gpus else []


def _identity(start: Start, host: str) -> Iterator[str]:
    if user := start["user"]:
        yield f"--user={user['uid']}:{user['gid']}"
    if workdir := starting_folder(start):
        yield f"--workdir={workdir}"
    if _HOST_NAME.fullmatch(host):
        yield f"--hostname={host}"


def _variables(start: Start, gpus: int) -> Iterator[str]:
    """Secrets go by file, since anyone can read arguments. A container numbers its own GPUs from 0."""
    secret = start["secrets"]["env"]
    for name, value in secret.items():
        if not re.fullmatch(r"[^\s#]\S*=[^\r\n]*", f"{name}={value}"):
            raise PacelineError(f"a container cannot take the secret in {name}, of several lines; give it a path")
    if secret:
        yield f"--env-file={start['env'][MARKER]}/{ENV_FILE}"
    env = start["env"] | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}
    yield from (f"--env={name}={value}" for name, value in env.items() if name not in secret)


def _mount(mount: Mount) -> str:
    for path in (mount.source, mount.target):
        if not re.fullmatch(r'/[^,"\n]*', path):
            raise PacelineError(f"cannot mount {path!r} in a container: it must be absolute, with no comma or quote")
    return f"--mount=type=bind,source={mount.source},target={mount.target}" + ("" if mount.writable else ",readonly")


def _own_ulimits() -> Iterator[str]:
    """What a plain task gets. Podman's defaults are higher than a confined root may set."""
    pids = int(Path("/proc/sys/kernel/pid_max").read_text())
    yield "--ulimit=nofile={}:{}".format(*GIVEN_LIMIT)
    soft, hard = (pids if limit < 0 else min(limit, pids) for limit in resource.getrlimit(resource.RLIMIT_NPROC))
    yield f"--ulimit=nproc={soft}:{hard}"


def find_runtime(choice: str, environ: Mapping[str, str], prefer_own_cgroups: bool) -> Runtime | None:
    """`choice` is `none`, `auto`, or a command that runs podman or docker. Only `auto` may find that none works."""
    if choice == "none":
        return None
    env = {name: value for name, value in environ.items() if _VARIABLES.fullmatch(name)}
    if choice != "auto":
        try:
            return _working(shlex.split(choice), env, prefer_own_cgroups)
        except (PacelineError, ValueError) as error:
            raise InputError(f"--runtime is {choice!r}, which cannot run containers: {error}") from error
    for kind in KINDS:
        try:
            if shutil.which(kind, path=env.get("PATH")):
                return _working([kind], env, prefer_own_cgroups)
        except PacelineError as error:
            log.warning("a container runtime is installed, but does not work", runtime=kind, cause=str(error))
    return None


def _working(command: list[str], env: dict[str, str], prefer_own_cgroups: bool) -> Runtime:
    kind = next((Path(word).name for word in command if Path(word).name in KINDS), None)
    if kind is None:
        raise PacelineError("it names neither podman nor docker")
    runtime = Runtime(kind=kind, command=tuple(command), env=env, own_cgroups=True, init=True)
    if kind == "docker":
        if problem := _failure([*command, "version", "--format={{.Server.Version}}"], env):
            raise PacelineError(problem)
        return runtime
    runtime = msgspec.structs.replace(runtime, own_cgroups=prefer_own_cgroups)
    while problem := _trial(runtime):
        if runtime.init and "container-init" in problem:
            runtime = msgspec.structs.replace(runtime, init=False)
        elif runtime.own_cgroups == prefer_own_cgroups and (prefer_own_cgroups or "NoCgroups" in problem):
            runtime = msgspec.structs.replace(runtime, own_cgroups=not prefer_own_cgroups)  # runc always makes them
        else:
            raise PacelineError(problem)
    return runtime


def _trial(runtime: Runtime) -> str:
    """Run the machine's own `true` in a container, which takes no image."""
    mounts = [_mount(Mount(path, path)) for path in _HOST_PROGRAMS if Path(path).exists()]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        flags = ["--rm", *runtime.confinement(_TRIAL_LIMITS), *mounts, "--rootfs"]
        return _failure([*runtime.command, "run", *flags, root, "true"], runtime.env)


def _failure(command: list[str], env: dict[str, str]) -> str:
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TRIAL_TIMEOUT)
    except OSError as error:
        return f"cannot run {command[0]}: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"it gave no answer in {_TRIAL_TIMEOUT:.0f} s"
    lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"it exited with {done.returncode}"]
    return lines[-1] if done.returncode else ""
