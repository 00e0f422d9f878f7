"""A task's config or a pod's spec: what one instance runs, and on what."""

import re
from pathlib import PurePosixPath

from paceline.events.fields import text
from paceline.events.manifests import provisions
from paceline.events.manifests.values import SHELL
from paceline.events.units import manifest_resources
from paceline.importers.foreign import values
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.peloton.checks import Command
from paceline.importers.foreign.peloton.fields import amount, enum, named_values
from paceline.importers.foreign.result import Manifest, stated

_RESOURCES = {"cpu": "cpulimit", "memory": "memlimitmb", "disk": "disklimitmb", "gpu": "gpulimit"}
_IDENTITY = {
    "PELOTON_JOB_ID": "$PACELINE_UID",
    "PELOTON_INSTANCE_ID": "$PACELINE_INSTANCE",
    "PELOTON_TASK_ID": "$PACELINE_UID-$PACELINE_INSTANCE",
}
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_containerizer = enum("", "docker", "mesos")
_variable_type = enum("", "value", "secret")
_image_type = enum("", "appc", "docker")


class Task:
    """An instance's config over the default. As in Peloton, each top-level key replaces the default's whole."""

    def __init__(self, *layers: Key) -> None:
        self._layers = [layer for layer in layers if layer]
        self.origin = layers[0]
        pod = self["containers"].items()
        for sidecar in pod[1:]:
            sidecar.drop("an instance is one container")
        self._container = pod[0] if pod else None

    def __getitem__(self, name: str) -> Key:
        return next((key for layer in self._layers if (key := layer[name])), self.origin[name])

    def of_container(self, name: str) -> Key:
        """v1alpha keeps these in the pod's container."""
        return self._container[name] if self._container else self[name]

    def resources(self) -> Manifest:
        keys = {resource: self.of_container("resource")[name] for resource, name in _RESOURCES.items()}
        return manifest_resources({resource: some for resource, key in keys.items() if (some := amount(key, resource))})

    def image(self) -> str | None:
        container = self.of_container("container")
        container["type"].read(_containerizer)
        container["mesos"]["image"]["type"].read(_image_type)
        self["mesosspec"]["type"].read(_containerizer)
        key = (
            self.of_container("image") or container["docker"]["image"] or container["mesos"]["image"]["docker"]["name"]
        )
        return key.read(provisions.image)

    def env(self) -> dict[str, str]:
        listed = [*self.of_container("environment").items()]
        for variable in self.of_container("command")["environment"]["variables"].items():
            if variable["type"].read(_variable_type) == "secret" or variable["secret"]:
                variable.drop("put the secret on the nodes, and name it in `secrets`")
            else:
                listed.append(variable)
        found = values.variables(named_values(listed, "name"))
        docker = self.of_container("container")["docker"]["parameters"]
        for parameter in (*docker.items(), *self["mesosspec"]["dockerparameters"].items()):
            name, equals, value = parameter["value"].read(text, "").partition("=")
            if parameter["key"].read(values.word) in ("env", "e") and name and equals:
                found[name] = value
            else:
                parameter.drop("only `env` is, of Docker's flags")
        return found

    def command(self) -> Manifest:
        """`command` or `args`, as written."""
        entry, mesos = self.of_container("entrypoint"), self.of_container("command")
        key = entry or mesos
        for name in ("value", "arguments", "shell") if entry else ():
            mesos[name].drop("entrypoint takes its place")
        program = key["value"].read(text, "")
        is_script = (
            self["mesosspec"]["shell"].read(values.flag, False) if entry else mesos["shell"].read(values.flag, True)
        )
        if is_script and program.strip():
            return {"command": program}
        arguments = [item.require(text) for item in key["arguments"].items()]
        if not program.strip():
            return stated(args=arguments)
        if not entry and arguments and not self.of_container("container")["docker"]:
            if PurePosixPath(arguments[0]).name == PurePosixPath(program).name:
                del arguments[0]
            else:
                key["arguments"].note("keeps its first item, which Mesos would take for the program's own name.")
        return {"command": [program, *arguments]}


class Ports:
    """The ports that the node chooses, and the variables that Peloton's tasks expect."""

    def __init__(self, task: Task) -> None:
        self.names: list[str] = []
        self._exports: dict[str, str] = {}
        for port in (*task.of_container("ports").items(), *task["hostports"].items()):
            if port["value"].read(values.count):
                port.drop("no fixed number is kept free, though a task may still listen on it")
                continue
            name = re.sub(r"[^A-Za-z0-9_-]", "-", port["name"].require(values.word))
            self.names.append(name if name[:1].isalpha() else f"port-{name}")
            port["type"].accept()
            if _SHELL_NAME.fullmatch(variable := port["envname"].read(values.word, "")):
                self._exports[variable] = "$PORT_" + self.names[-1].replace("-", "_").upper()
            else:
                port["envname"].drop("a shell cannot set a variable of that name")

    def exporting(self, command: Command) -> Command:
        """The command with Peloton's variables set before it. Its own text is never changed."""
        written = command if isinstance(command, str) else " ".join(command)
        exports = {name: value for name, value in _IDENTITY.items() if name in written} | self._exports
        line = "export " + " ".join(f'{name}="{value}"' for name, value in exports.items()) + "; " if exports else ""
        if isinstance(command, str):
            return line + command
        # Outside a shell's script the agent would replace $(NAME), which Mesos does not.
        return [*SHELL, f'{line}exec "$@"', "sh", *command] if exports or "$(" in written else command
