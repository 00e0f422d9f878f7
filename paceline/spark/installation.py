"""Finds Spark and Java, and compiles the cluster manager for that Spark."""

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from paceline.events.errors import PacelineError

OLDEST_SPARK = (3, 5)

_SOURCE = Path(__file__).with_name("ClusterManager.scala")
_SERVICE = "META-INF/services/org.apache.spark.scheduler.ExternalClusterManager"
_MANAGER = "org.apache.spark.scheduler.cluster.paceline.ClusterManager"
_CORE_JAR = re.compile(r"spark-core_[\d.]+-((\d+)\.(\d+).*)\.jar")


class Spark(NamedTuple):
    """`env` is this process's environment, after the installation's `spark-env.sh`."""

    home: Path
    version: str
    core_jar: Path
    java: str
    env: dict[str, str]

    def driver_env(self, manager: Path) -> dict[str, str]:
        class_path = _joined(self.env.get("SPARK_DIST_CLASSPATH"), str(manager))
        return self.env | {"SPARK_DIST_CLASSPATH": class_path, "PACELINE_SPARK_PYTHON": sys.executable}


def find_spark() -> Spark:
    home, defaults = _find_home()
    cores = [found for jar in sorted(home.glob("jars/*.jar")) if (found := _CORE_JAR.fullmatch(jar.name))]
    if not (cores and (home / "bin/spark-submit").is_file()):
        raise PacelineError(f"{home} is not a Spark: it needs bin/spark-submit and jars/. Check SPARK_HOME.")
    version, major, minor = cores[0].groups()
    if (int(major), int(minor)) < OLDEST_SPARK:
        raise PacelineError(f"The Spark in {home} is {version}. Paceline needs 3.5 or later.")
    env = defaults | _load_spark_env(home)
    return Spark(home, version, home / "jars" / cores[0][0], _find_java(env), env)


def _find_home() -> tuple[Path, dict[str, str]]:
    if home := os.environ.get("SPARK_HOME"):
        return Path(home).absolute(), {}
    if (package := importlib.util.find_spec("pyspark")) and package.origin:
        # Spark's default is whichever `python3` a node has on its PATH, and its version must be the driver's.
        return Path(package.origin).parent, {"PYSPARK_PYTHON": sys.executable}
    if program := shutil.which("spark-submit"):
        prefix = Path(program).resolve().parents[1]
        return next(prefix.glob("lib/python3*/site-packages/pyspark"), prefix), {}
    raise PacelineError("Spark was not found. Run `pip install pyspark`, or set SPARK_HOME to a Spark's folder.")


def _load_spark_env(home: Path) -> dict[str, str]:
    """Spark would load it later, and so undo what is added to its variables here. It loads it only once."""
    script = '. "$SPARK_HOME/bin/load-spark-env.sh" >&2; exec env -0'
    env = os.environ | {"SPARK_HOME": str(home)}
    if not shutil.which("bash"):
        raise PacelineError("Spark's scripts need bash, which is not on the PATH.")
    loaded = subprocess.run(["bash", "-c", script], env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if loaded.returncode or not loaded.stdout:
        raise PacelineError(f"The spark-env.sh of {home} ended the shell, with code {loaded.returncode}.")
    return dict(entry.partition("=")[::2] for entry in os.fsdecode(loaded.stdout).split("\0") if entry)


def _find_java(env: dict[str, str]) -> str:
    if home := env.get("JAVA_HOME"):
        if java := shutil.which(Path(home, "bin/java")):
            return str(java)
        raise PacelineError(f"JAVA_HOME is {home}, which has no bin/java.")
    if found := shutil.which("java", path=env.get("PATH")):
        return found
    raise PacelineError("Spark needs Java, and none was found. Install Java 17 or later, or set JAVA_HOME.")


def cluster_manager(spark: Spark, on_compile: Callable[[], None]) -> Path:
    """The jar for this Spark, from the user's cache. Every Spark carries the Scala compiler, for its shell."""
    recipe = _SOURCE.read_bytes() + f"{spark.core_jar.name} {spark.core_jar.stat().st_size}".encode()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "paceline").absolute()
    jar = cache / f"spark-{spark.version}-{hashlib.sha256(recipe).hexdigest()[:16]}.jar"
    if not jar.is_file():
        on_compile()
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                _compile(spark, Path(folder, jar.name)).replace(jar)
        except OSError as error:
            raise PacelineError(f"{cache}: {error.strerror}. Set XDG_CACHE_HOME to a folder of your own.") from None
    return jar


def _compile(spark: Spark, jar: Path) -> Path:
    class_path = _joined(str(spark.home / "jars/*"), spark.env.get("SPARK_DIST_CLASSPATH"))
    java = [spark.java, "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", class_path]
    compiler = ["scala.tools.nsc.Main", "-usejavacp", "-nowarn", "-d", str(jar), str(_SOURCE)]
    done = subprocess.run(java + compiler, cwd=jar.parent, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace").strip()[:2000]
        raise PacelineError(
            f"The cluster manager does not compile with Spark {spark.version} and {spark.java}:\n{output}"
        )
    with zipfile.ZipFile(jar, "a") as archive:
        archive.writestr(_SERVICE, f"{_MANAGER}\n")
    return jar


def _joined(*paths: str | None) -> str:
    return os.pathsep.join(filter(None, paths))
