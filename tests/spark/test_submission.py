"""What is settled before an executor is asked for: the command line, the installation and the executors' manifest."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from paceline.events.errors import InputError, PacelineError
from paceline.events.manifests import parse_job
from paceline.spark.arguments import translate
from paceline.spark.executor_job import ExecutorJobs
from paceline.spark.installation import cluster_manager, find_spark
from paceline.spark.messages import Application

OURS = ["--master", "spark-on-paceline", "--deploy-mode", "client"]


def test_the_applications_own_arguments_are_never_read():
    given = ["--name", "--pool", "-v", "--pool=/a", "app.py", "--pool", "/b", "--deploy-mode", "cluster"]
    submission = translate(given)
    assert submission.arguments == [*OURS, "--name", "--pool", "-v", "--conf", "spark.paceline.pool=/a", *given[4:]]


def test_a_yarn_command_line_carries_over():
    words = "--master yarn --deploy-mode client --num-executors 4 -c spark.executor.instances=9 --queue etl app.jar"
    submission = translate(words.split())
    assert submission.replaced_master == "yarn"
    assert submission.conf == {"spark.executor.instances": "4", "spark.yarn.queue": "etl"}
    assert [word for word in submission.arguments if "instances" in word][-1] == "spark.executor.instances=4"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--deploy-mode=cluster app.py", "the driver runs in this command"),
        ("--remote sc://host app.py", "Spark Connect"),
        ("--pool", "--pool needs a value"),
        ("--pool /a", "Name the application"),
    ],
)
def test_what_cannot_work_is_refused(words, said):
    with pytest.raises(InputError, match=said):
        translate(words.split())


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Enough of a Spark to be found, with a Java that only complains."""
    for name in ("bin/spark-submit", "bin/load-spark-env.sh", "jars/spark-core_2.13-4.0.1.jar", "jdk/bin/java"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    (tmp_path / "jdk/bin/java").write_text("#!/bin/sh\necho class file version 61.0; exit 1")
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "jdk"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


def test_a_missing_spark_is_named(home, monkeypatch):
    (home / "jars/spark-core_2.13-4.0.1.jar").rename(home / "jars/spark-core_2.12-3.1.3.jar")
    with pytest.raises(PacelineError, match=r"is 3\.1\.3\. Paceline needs 3\.5"):
        find_spark()
    monkeypatch.setenv("SPARK_HOME", str(home / "jdk"))
    with pytest.raises(PacelineError, match="jdk is not a Spark"):
        find_spark()
    monkeypatch.delenv("SPARK_HOME")
    monkeypatch.setenv("PATH", str(home / "jdk/bin"))
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(PacelineError, match="pip install pyspark"):
        find_spark()


def test_a_missing_java_is_named(home, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(home))
    with pytest.raises(PacelineError, match="which has no bin/java"):
        find_spark()
    monkeypatch.delenv("JAVA_HOME")
    (home / "bin/load-spark-env.sh").write_text('env() { command -p env "$@"; }; exec() { "$@"; }; PATH=/nowhere')
    with pytest.raises(PacelineError, match="Spark needs Java"):
        find_spark()


def test_a_failed_compilation_is_shown_and_not_cached(home):
    with pytest.raises(PacelineError, match=r"class file version 61\.0"):
        cluster_manager(find_spark(), lambda: None)
    assert not list((home / "cache/paceline").iterdir())


def test_a_class_path_from_spark_env_is_added_to(home):
    (home / "bin/load-spark-env.sh").write_text("echo noise; export SPARK_DIST_CLASSPATH=/hadoop")
    assert find_spark().driver_env(home / "ours.jar")["SPARK_DIST_CLASSPATH"] == f"/hadoop{os.pathsep}{home}/ours.jar"


def application(**fields):
    sizes = {"cores": 2, "heap": 1024, "memory": 1408}
    return Application(name="Ünï $(x) app", driver_url="spark://d", spark_home="/s", java_home="/j", **sizes, **fields)


def test_an_executor_asks_for_what_spark_gives_it():
    options = ["-Dwho={{APP_ID}}/{{EXECUTOR_ID}}", "-Dquoted=a 'b' $c"]
    jobs = ExecutorJobs(application(conf={"spark.executor.resource.gpu.amount": "2"}, java_options=options), "/etl")
    manifest = jobs.manifest("7")
    assert parse_job(manifest).groups[0].resources == {"cpu": 2000, "memory": 1408 << 20, "gpu": 2000}
    assert json.loads(manifest["env"]["SPARK_GPUS"])[0]["addresses"] == ["0", "1"]
    assert shlex.split(manifest["env"]["SPARK_EXECUTOR_OPTS"]) == [f"-Dwho={jobs.id}/7", options[1]]


@pytest.mark.parametrize(("attempt", "starts"), [("1", True), ("2", False)])
def test_only_a_jobs_first_run_becomes_the_executor(tmp_path, attempt, starts):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/spark-class").touch(0o755)
    (tmp_path / "bin/spark-class").write_text('#!/bin/sh\necho "$@"')
    command = ExecutorJobs(application(), None).manifest("7")["command"]
    env = {"SPARK_HOME": str(tmp_path), "PACELINE_ATTEMPT": attempt}
    said = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, check=True).stdout
    assert (b"--executor-id 7" in said) == starts


def test_secrets_stay_out_of_the_journal(tmp_path):
    fields = {
        "env": {"AWS_SECRET_ACCESS_KEY": "hunter2", "SOME_API_KEY": "hunter2", "TZ": "UTC"},
        "conf": {"spark.authenticate": "true", "spark.authenticate.secret": "hunter2"},
        "startup_conf": {"spark.authenticate": "true", "spark.ssl.keyPassword": "hunter2"},
        "java_options": ["-Djavax.net.ssl.keyStorePassword=hunter2"],
    }
    with pytest.raises(InputError, match="_SPARK_AUTH_SECRET"):
        ExecutorJobs(application(**fields), None)
    (tmp_path / "executor.yaml").write_text("secrets: [{name: spark, env: _SPARK_AUTH_SECRET}]")
    fields["conf"]["spark.paceline.executor.manifest"] = str(tmp_path / "executor.yaml")
    jobs = ExecutorJobs(application(**fields), None)
    written = json.dumps(jobs.manifest("1"))
    assert ("hunter2" in written, "UTC" in written, "-Dspark.authenticate=true" in written) == (False, True, True)
    assert jobs.withheld == [
        "AWS_SECRET_ACCESS_KEY",
        "SOME_API_KEY",
        "javax.net.ssl.keyStorePassword",
        "spark.ssl.keyPassword",
    ]


def with_manifest(file, text):
    file.write_text(text)
    return ExecutorJobs(application(conf={"spark.paceline.executor.manifest": str(file)}), None)


def test_the_users_manifest_is_merged(tmp_path):
    text = "pool: /etl\nlabels: {team: a}\navoid: {node: n1}\nresources: {disk: 1Gi}\nenv: {SPARK_HOME: /opt/spark}"
    jobs = with_manifest(tmp_path / "executor.yaml", text)
    spec = parse_job(jobs.manifest("1", excluded_nodes=["n2"]))
    assert (spec.pool, spec.labels, spec.avoid) == ("/etl", {"team": "a", "spark-app": jobs.id}, {"node": ("n1", "n2")})
    assert (spec.env["SPARK_HOME"], sorted(spec.groups[0].resources)) == ("/opt/spark", ["cpu", "disk", "memory"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("priority: 1\ninstances: 3", r"executor.yaml:2: instances cannot be set"),
        ("priority: high", r"executor.yaml:1: priority"),
        ("kind: Pool", r"executor.yaml:1: kind"),
        ("- a", r"executor.yaml:1: it must be a mapping"),
        ("", "holds 0"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_line(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        with_manifest(tmp_path / "executor.yaml", text)
