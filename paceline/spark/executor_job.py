"""The manifest of the job that runs one executor."""

import json
import os
import re
import shlex
from collections.abc import Collection
from typing import Any

from paceline.events.errors import InputError
from paceline.events.fields import FieldError
from paceline.events.manifests import parse_job
from paceline.events.specs import DEFAULT_POOL, NODE_LABEL
from paceline.files import read_documents
from paceline.spark.authentication import made_secret
from paceline.spark.messages import Application

APP_LABEL = "spark-app"
TEMPLATE_KEY = "spark.paceline.executor.manifest"
TEMPLATE_KEYS = (
    *("pool", "priority", "preemptible", "revocable", "stop_grace", "queue_timeout", "labels", "resources", "env"),
    *("secrets", "image", "require", "avoid", "gpu_model", "tolerations", "affinity", "anti_affinity"),
)

# An executor that expires is replaced, at the back of its queue. The timeout is for those whose driver's machine died.
_DEFAULTS = {"stop_grace": "10s", "queue_timeout": "1d"}
_AUTH_VARIABLE = "_SPARK_AUTH_SECRET"
_SECRET_NAMES = re.compile(r"secret|passw|token|credential|(access|api)[._-]?key|_key$", re.IGNORECASE)
_RESOURCE_AMOUNT = re.compile(r"spark\.executor\.resource\.([^.]+)\.amount")

# Spark never takes an executor's id twice, so a run that replaces a lost one gives way to a new job.
_SCRIPT = """\
[ "$PACELINE_ATTEMPT" = 1 ] || exit 0
[ -x "$SPARK_HOME/bin/spark-class" ] || { echo "There is no Spark in $SPARK_HOME on this node." >&2; exit 127; }
[ -z "$JAVA_HOME" ] && [ -x "$DRIVER_JAVA_HOME/bin/java" ] && export JAVA_HOME="$DRIVER_JAVA_HOME"
[ -z "$SPARK_GPUS" ] || echo "$SPARK_GPUS" > gpus.json
export SPARK_LOCAL_DIRS="${SPARK_LOCAL_DIRS:-$PWD}" SPARK_LOCAL_HOSTNAME="$PACELINE_ADDRESS"
[ -z "$SPARK_LIBRARY_PATH" ] || export LD_LIBRARY_PATH="$SPARK_LIBRARY_PATH${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$SPARK_HOME/bin/spark-class" org.apache.spark.executor.CoarseGrainedExecutorBackend \\
    --hostname "$PACELINE_ADDRESS" "$@"
"""


class ExecutorJobs:
    """Makes an application's manifests. `withheld` names the settings that are kept out of the journal."""

    def __init__(self, app: Application, pool: str | None, tokens_pool: str | None = None) -> None:
        self.id = f"spark-{re.sub('[^A-Za-z0-9]+', '-', app.name)[:32].strip('-') or 'app'}-{os.urandom(4).hex()}"
        names = [*app.env, *app.startup_conf, *map(_property_name, app.java_options)]
        self.withheld = sorted(set(filter(_SECRET_NAMES.search, names)))
        self._app = app
        self._template = _read_template(app.conf.get(TEMPLATE_KEY))
        self.pool: str = pool or self._template.get("pool") or tokens_pool or DEFAULT_POOL
        spec = parse_job(self.manifest("0"))
        given = {secret.env for secret in spec.secrets} | ({_AUTH_VARIABLE} if made_secret(app.conf) else set())
        if app.conf.get("spark.authenticate", "").strip().lower() == "true" and _AUTH_VARIABLE not in given:
            raise InputError(
                "With spark.authenticate, executors need the secret, and it must stay out of the journal. Put it on "
                f"the nodes, and add `secrets: [{{name: NAME, env: {_AUTH_VARIABLE}}}]` to the file in {TEMPLATE_KEY}."
            )

    def name(self, executor: str) -> str:
        return f"{self.id}-{executor}"

    def manifest(self, executor: str, excluded_nodes: Collection[str] = ()) -> dict[str, Any]:
        app, template = self._app, self._template
        amounts = {found[1]: amount for key, amount in app.conf.items() if (found := _RESOURCE_AMOUNT.fullmatch(key))}
        arguments = ["--driver-url", app.driver_url, "--app-id", self.id, "--executor-id", executor]
        arguments += ["--cores", str(app.cores)]
        env = self._env(executor)
        if amounts.get("gpu", "0") != "0" and "spark.executor.resource.gpu.discoveryScript" not in app.conf:
            env["SPARK_GPUS"] = _gpu_allocation(int(amounts["gpu"]))
            arguments += ["--resourcesFile", "gpus.json"]
        return {
            **_DEFAULTS,
            **template,
            "kind": "Job",
            "name": self.name(executor),
            "pool": self.pool,
            "labels": template.get("labels", {}) | {APP_LABEL: self.id},
            "resources": {"cpu": app.cores, "memory": app.memory << 20} | amounts | template.get("resources", {}),
            "command": ["/bin/sh", "-c", _SCRIPT, "executor", *arguments],
            "env": env | template.get("env", {}),
            "avoid": _avoiding(template.get("avoid", {}), excluded_nodes),
            "on_preempt": "fail",
        }

    def _env(self, executor: str) -> dict[str, str]:
        app = self._app
        options = [f"-D{key}={value}" for key, value in sorted(app.startup_conf.items())]
        options += [it.replace("{{APP_ID}}", self.id).replace("{{EXECUTOR_ID}}", executor) for it in app.java_options]
        env = {
            "SPARK_HOME": app.spark_home,
            "DRIVER_JAVA_HOME": app.java_home,
            "SPARK_LOCAL_DIRS": app.conf.get("spark.local.dir"),
            "SPARK_LIBRARY_PATH": app.conf.get("spark.executor.extraLibraryPath"),
            "SPARK_EXECUTOR_CLASSPATH": app.conf.get("spark.executor.extraClassPath"),
            **{name: value for name, value in app.env.items() if name not in self.withheld},
            _AUTH_VARIABLE: made_secret(app.conf),
            "SPARK_EXECUTOR_MEMORY": f"{app.heap}m",
            "SPARK_EXECUTOR_OPTS": shlex.join(it for it in options if _property_name(it) not in self.withheld),
        }
        return {name: value for name, value in env.items() if value is not None}


def _property_name(java_option: str) -> str:
    return java_option[2:].partition("=")[0] if java_option.startswith("-D") else ""


def _read_template(path: str | None) -> dict[str, Any]:
    if not path:
        return {}
    documents = read_documents(os.path.abspath(path))  # noqa: PTH100 (so `-` is a file, as the input is the driver's)
    if len(documents) != 1:
        raise InputError(f"{path}: {TEMPLATE_KEY} takes one manifest, and this holds {len(documents)}.")
    return documents[0].parse(_checked_template)


def _checked_template(written: Any) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise InputError("it must be a mapping of a job's keys.")
    for key in written:
        if key not in ("kind", *TEMPLATE_KEYS):
            raise FieldError(f"cannot be set for executors. These can: {', '.join(TEMPLATE_KEYS)}.", key)
    parse_job({"kind": "Job", "name": "executor", "command": ["true"]} | written)
    return {key: value for key, value in written.items() if value is not None}


def _avoiding(avoid: dict[str, Any], nodes: Collection[str]) -> dict[str, Any]:
    if not nodes:
        return avoid
    given = avoid.get(NODE_LABEL) or []
    return avoid | {NODE_LABEL: [*(given if isinstance(given, list) else [given]), *sorted(nodes)]}


def _gpu_allocation(count: int) -> str:
    """A run sees only its own devices, numbered from 0."""
    resource = {"componentName": "spark.executor", "resourceName": "gpu"}
    return json.dumps([{"id": resource, "addresses": [str(device) for device in range(count)]}])
