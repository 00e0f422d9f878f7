"""kube-scheduler at its best: no rate limit, no fsync in etcd, and every pod created before its clock starts."""

import http.client
import json
import ssl
import subprocess
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, NamedTuple

import psutil

from benchmarks.kafka_cell import WAIT_TIMEOUT
from benchmarks.peers.figure import cpu_per, require
from benchmarks.peers.work import NODE_CORES, NODE_GIB, SHAPES
from tests.support.kubernetes import ApiServer, local_api_server, node_object, pod_object, program

PODS = "/api/v1/namespaces/default/pods"
CREATORS = 4
ONLY_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"  # the cheapest to serve


class Bound(NamedTuple):
    rate: float  # pods a second, from the first binding to the last
    cpu: str


def bind_pods(nodes: int, pods: int) -> Bound:
    with local_api_server() as server:
        room = {"cpu": str(NODE_CORES), "memory": f"{NODE_GIB}Gi"}
        create(server, "/api/v1/nodes", [node_object(f"node-{n}", room, {"rack": f"r{n // 40}"}) for n in range(nodes)])
        create(server, PODS, [pod(number) for number in range(pods)])
        version = server.call("GET", f"{PODS}?limit=1")["metadata"]["resourceVersion"]
        with scheduling(server), closing(bindings_after(server, version)) as bindings:
            lines = [next(bindings)]
            cpu_before, began = cpu_seconds(), time.perf_counter()
            lines += islice(bindings, pods - 1)
            took, cpu_after = time.perf_counter() - began, cpu_seconds()
    bound = {json.loads(line)["object"]["metadata"]["name"] for line in lines}
    require(len(bound) == pods, f"kube-scheduler bound {len(bound)} of {pods} pods.")
    return Bound((pods - 1) / took, cpu_per(cpu_before, cpu_after, pods - 1))


def bindings_after(server: ApiServer, version: str) -> Generator[bytes]:
    """A line for each pod that gets a node. The server ends a watch that falls behind, so it is taken up again."""
    while True:
        with closing(connect(server)) as connection:
            watch = f"{PODS}?watch=1&resourceVersion={version}&fieldSelector=spec.nodeName!%3D"
            connection.request("GET", watch, headers=signed(server) | {"Accept": ONLY_METADATA})
            line = b""
            for line in connection.getresponse():
                require(line.startswith(b'{"type":"ADDED"'), f"The watch of the pods gave {line!r}")
                yield line
        if line:
            version = json.loads(line)["object"]["metadata"]["resourceVersion"]


def pod(number: int) -> dict[str, Any]:
    cores, gib = SHAPES[number % len(SHAPES)]
    return pod_object(f"job-{number}", {"cpu": str(cores), "memory": f"{gib}Gi"}, schedulerName="default-scheduler")


def connect(server: ApiServer) -> http.client.HTTPSConnection:
    trust = ssl.create_default_context(cafile=server.ca)
    return http.client.HTTPSConnection("127.0.0.1", server.port, context=trust, timeout=WAIT_TIMEOUT)


def signed(server: ApiServer) -> dict[str, str]:
    return {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}


def create(server: ApiServer, path: str, objects: list[dict[str, Any]]) -> None:
    def create_share(first: int) -> None:
        with closing(connect(server)) as connection:
            for each in objects[first::CREATORS]:
                connection.request("POST", path, json.dumps(each).encode(), signed(server))
                reply = connection.getresponse()
                answer = reply.read()
                require(reply.status == 201, f"The API server refused an object: {answer!r}")

    with ThreadPoolExecutor(CREATORS) as creators:
        list(creators.map(create_share, range(CREATORS)))


@contextmanager
def scheduling(server: ApiServer) -> Iterator[None]:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(server.admin_kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
    }
    (config_file := server.folder / "scheduler.json").write_text(json.dumps(config))
    command = [program("kube-scheduler"), f"--config={config_file}", "--bind-address=127.0.0.1", "--secure-port=0"]
    with (server.folder / "scheduler.log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as peer:
        try:
            yield
        finally:
            peer.kill()


def cpu_seconds() -> dict[str, float]:
    ours = [each for each in psutil.Process().children() if each.name() in ("kube-scheduler", "kube-apiserver", "etcd")]
    return {each.name(): sum(each.cpu_times()[:2]) for each in ours}
