"""Turns an assignment into what the keeper needs to start it, or into the reason why it cannot start."""

import os
from pathlib import Path

import msgspec

from paceline.events.commands import Launch
from paceline.events.errors import PacelineError
from paceline.events.specs import CORE, NodeSpec, Probe
from paceline.sinks.agent import isolation
from paceline.sinks.agent.config import AgentConfig
from paceline.sinks.agent.disk import is_full
from paceline.sinks.agent.environment import TaskEnvironment, expand, inherited, port_variables
from paceline.sinks.agent.membership import MEMBERS
from paceline.sinks.agent.notes import Note
from paceline.sinks.agent.plan import Assignment
from paceline.sinks.agent.ports import Ports, is_free
from paceline.sinks.agent.runtime import Mount, find_runtime
from paceline.sinks.agent.secrets import resolve_secrets
from paceline.sinks.agent.volumes import VOLUMES, volume_folder
from paceline.sinks.keeper.records import RUNS, SECRETS, Limits, Refuse, Start
from paceline.sinks.run_folders import parse_folder_name

_LEAST_CPU = CORE // 10  # the weight of a task that asks for none


class Launcher:
    """Making one tries out what the machine offers, which blocks."""

    def __init__(self, config: AgentConfig, node: NodeSpec, gpus: list[str]) -> None:
        self._config, self._options = config, config.tasks
        options = config.tasks
        self._user, account = isolation.find_user(options.user)
        isolation.refuse_open_secrets(options.secrets, self._user)
        isolation.admit_user(config.folder, self._user, (RUNS, VOLUMES, MEMBERS))
        self.cgroups = isolation.find_cgroups() if options.cgroups else None
        self.runtime = find_runtime(options.runtime, os.environ, options.cgroups and not self.cgroups)
        self.ports = Ports(*options.ports)
        self._environment = TaskEnvironment(node.name, node.address, gpus)
        self._node_cpu = node.resources.get("cpu", CORE)
        self._inherited = inherited({**os.environ, **account})

    def request(self, name: str, run: Assignment) -> Start | Refuse:
        if is_full(self._config.folder):  # it was placed before the cordon; as a loss, this costs no retry
            return Refuse(op="refuse", folder=name, cause="vanished", message="the node's disk is full")
        try:
            if run.gang and not is_free(port := run.gang.ports[run.instance], or_closing=True):
                # As a loss, this costs no retry, and the gang starts again with other ports.
                return Refuse(op="refuse", folder=name, cause="vanished", message=f"its port {port} was taken")
            return self._start(name, run)
        except (PacelineError, OSError) as error:
            return Refuse(op="refuse", folder=name, cause="unstartable", message=str(error))

    def _start(self, name: str, run: Assignment) -> Start:
        launch, folder = run.launch, self._config.folder / RUNS / name
        cell, _ = parse_folder_name(name)
        secrets = resolve_secrets(self._options.secrets, launch.pool, launch.secrets)
        ports = self.ports.assign(name, launch.ports)
        provided = port_variables(ports)
        exclusive = [f"instance {cell} {launch.uid} {run.instance}"]
        volume = None
        if run.volume is not None:
            volume = str(volume_folder(self._config.folder, cell, launch.job, run.instance, run.volume))
            provided["PACELINE_VOLUME"] = (launch.image and launch.volume_path) or volume
            exclusive.append(volume)
        if secrets["files"]:
            provided["PACELINE_SECRETS"] = str(folder / SECRETS)
        env = self._environment.build(run, folder) | provided
        start = Start(
            op="start",
            folder=name,
            command=list(expand(launch.command, env)),
            env=env if launch.image else self._inherited | env,
            workdir=launch.workdir,
            log_size=self._config.retention.log_size,
            attached=launch.attached,
            limits=self._limits(launch),
            cgroups=self.cgroups,
            user=self._user,
            secrets=secrets,
            volume=volume,
            container=None,
            exclusive=exclusive,
            announce=launch.checked,
            note=msgspec.to_builtins(self._note(run, folder, ports, env)),
        )
        return self._contain(start, launch.image, run) if launch.image else start

    def _limits(self, launch: Launch) -> Limits:
        cpu = launch.resources.get("cpu", 0)
        return Limits(
            cpu=cpu or _LEAST_CPU,
            node_cpu=self._node_cpu,
            quota=self._options.cpu_quota and cpu > 0,
            memory=launch.resources.get("memory", 0),
            processes=self._options.max_processes,
            revocable=launch.revocable,
        )

    def _contain(self, start: Start, image: str, run: Assignment) -> Start:
        if self.runtime is None:
            raise PacelineError(f"the node has no container runtime for {image}")
        env, mounts = start["env"], []
        if start["volume"]:
            mounts.append(Mount(start["volume"], env["PACELINE_VOLUME"], writable=True))
        if run.membership:
            members = str(self._config.folder / MEMBERS / start["folder"])
            mounts.append(Mount(members, members))
        host = env["PACELINE_NAME"] if start["volume"] else ""
        return self.runtime.contain(start, image, mounts, self._environment.devices(run), host)

    def _note(self, run: Assignment, folder: Path, ports: dict[str, int], env: dict[str, str]) -> Note:
        launch = run.launch
        runtime = self.runtime if launch.image else None

        def resolved(probe: Probe | None) -> Probe | None:
            if probe is None:
                return None
            if probe.kind != "exec":
                return msgspec.structs.replace(probe, port=_port_number(probe.port, ports))
            command = expand(probe.command, env)
            return msgspec.structs.replace(probe, command=runtime.inside(folder, command) if runtime else command)

        return Note(
            resources=launch.resources,
            gpus=run.gpus,
            revocable=launch.revocable,
            remote=runtime is not None and runtime.kind == "docker",
            ports=ports,
            readiness=resolved(launch.readiness),
            liveness=resolved(launch.liveness),
            stop_delay=launch.stop_delay,
            stop_grace=launch.stop_grace,
        )


def _port_number(port: str, ports: dict[str, int]) -> str:
    if port in ports:
        return str(ports[port])
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise PacelineError(f"a probe names the port {port!r}, but the job's ports are {', '.join(ports) or 'none'}")
    return port
