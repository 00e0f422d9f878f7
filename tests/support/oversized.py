"""Input past each limit, and a way to give it to the product under a cap on memory."""

import gzip
import http.client
import json
import os
import resource
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cramjam
import psutil

from paceline.local.folder import DataFolder

MIB = 1 << 20
MEMORY_CAP = 512 * MIB  # of address space
CPU_CAP = 60  # seconds, against a hang


class Case(NamedTuple):
    """`reader` is a command, `request` or `batch`. `size` makes the file that long, with zeros that take no disk."""

    reader: str
    content: Callable[[], str | bytes]
    refusal: str
    size: int = 0


def _aliases():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


def _entities():
    declared = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    return f'<!DOCTYPE allocations [<!ENTITY e0 "x">{declared}]><allocations><queue name="&e12;"/></allocations>'


def _variables():
    env = [{"name": "V0", "value": "x"}, *({"name": f"V{n + 1}", "value": f"$(V{n})" * 100} for n in range(9))]
    roles = {"Worker": {"template": {"spec": {"containers": [{"image": "i", "env": env}]}}}}
    return json.dumps({"kind": "TFJob", "metadata": {"name": "j"}, "spec": {"tfReplicaSpecs": roles}})


def _gzipped_gigabyte():
    return gzip.compress(bytes(16 * MIB), 9) * 64


def _lz4_zeros():
    compressor = cramjam.lz4.Compressor()
    for _ in range(15):
        compressor.compress(bytes(16 * MIB))
    return bytes(compressor.finish())


def _batch(codec, packed):
    """Kafka's record batch, version 2. Reading it does not check its CRC."""
    return struct.pack(">qiibIhiqqqhii", 0, 49 + len(packed), 0, 2, 0, codec, 0, 0, 0, -1, -1, -1, 1) + packed


JOB = "kind: Job\nname: j\ncommand: "
CASES = {
    "YAML aliases for 10^19 values": Case("apply", _aliases, "aliases expand"),
    "YAML nested a million deep": Case("apply", lambda: "a: " + "[" * MIB, "nest"),
    "JSON nested a million deep": Case("import", lambda: "[" * MIB, "nest"),
    "A line of 32 MiB in a manifest": Case("apply", lambda: JOB + "x" * 32 * MIB, "longer than the limit"),
    "A number of a million digits": Case("apply", lambda: JOB + "x\ninstances: " + "9" * MIB, "must be a whole"),
    "A list of 8 million manifests": Case("apply", lambda: "[" + "0," * 8 * MIB + "0]", "the limit is 1,000,000"),
    "A manifest file of 1 GiB": Case("apply", str, "larger than the limit", 1024 * MIB),
    "A trace of 2 GiB": Case("import", str, "larger than the limit", 2048 * MIB),
    "1 MiB of gzip for 1 GiB": Case("import", _gzipped_gigabyte, "unpacks to over"),
    "A line of 32 MiB in a CSV trace": Case(
        "import", lambda: "sn,cpu_milli,memory_mib,gpu,model\n" + "x" * 32 * MIB, "field larger than"
    ),
    "XML entities for 10^12 characters": Case("import", _entities, "never expanded"),
    "XML nested a million deep": Case("import", lambda: "<a>" * MIB, "nested more than"),
    "XML of a million elements": Case("import", lambda: "<allocations>" + "<a/>" * MIB, "more than 200,000 keys"),
    "Kubernetes variables for 10^18 characters": Case("import", _variables, "once its variables are replaced"),
    "A request of 16 MiB": Case("request", lambda: "[" * 16 * MIB, "too_large"),
    "A request nested 500,000 deep": Case("request", lambda: "[" * 500_000, "nested too deeply"),
    "A Kafka batch of gzip for 1 GiB": Case("batch", lambda: _batch(1, _gzipped_gigabyte()), "unpacks to more"),
    "A Kafka batch of lz4 for 240 MiB": Case("batch", lambda: _batch(3, _lz4_zeros()), "unpacks to more"),
    "A Kafka batch of zstd for 16 GiB": Case(
        "batch", lambda: _batch(4, bytes(cramjam.zstd.compress(bytes(16 * MIB))) * 1024), "unpacks to more"
    ),
}
BODIES = {
    "An HTTP body of 8 million requests": (lambda: b"[" + b"0," * (8 * MIB - 2) + b"0]", {}, "413 too_large"),
    "An HTTP body nested 8 million deep": (lambda: b"[" * 8 * MIB, {}, "400 malformed"),
    "An HTTP body of gzip for 1 GiB": (_gzipped_gigabyte, {"Content-Encoding": "gzip"}, "413 too_large"),
}

_PROGRAMS = {
    "request": """
from paceline.events.requests import parse_request
sys.exit(repr(parse_request(open(sys.argv[1], "rb").read())))""",
    "batch": """
from aiokafka.record.memory_records import MemoryRecords
from paceline.events.bus.kafka.aiokafka_compat import patch_aiokafka
from paceline.events.bus.kafka.unpacking import BOUNDED_DECODERS, BatchTooLargeError, bounded_unpacking
patch_aiokafka(BOUNDED_DECODERS)
try:
    with bounded_unpacking():
        list(MemoryRecords(open(sys.argv[1], "rb").read()).next_batch())
except BatchTooLargeError as error:
    sys.exit(str(error))""",
}
_CAPPED = f"""
import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY_CAP}, {MEMORY_CAP}))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_CAP}, {CPU_CAP}))
"""


class Refusal(NamedTuple):
    message: str
    cpu_seconds: float


def refuse(case: Case, folder: Path) -> Refusal:
    """In a process of its own, start-up included."""
    content, file = case.content(), folder / "input"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    if case.size:
        os.truncate(file, case.size)
    program = _PROGRAMS.get(case.reader, "runpy.run_module('paceline', run_name='__main__')")
    arguments = [] if case.reader in _PROGRAMS else [case.reader]
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-c", _CAPPED + program, *arguments, str(file)]
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {"PACELINE_DATA": str(folder)}
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        return Refusal(output.read().decode(), usage.ru_utime + usage.ru_stime)


def refuse_body(name: str, data: Path) -> Refusal:
    """By the server of this data folder, which may grow by half the cap. The message is its status and code."""
    content, headers, _ = BODIES[name]
    body, folder, server = content(), DataFolder(data), psutil.Process(int((data / "lock").read_text()))
    limits = server.rlimit(resource.RLIMIT_AS)
    connection = http.client.HTTPConnection(folder.read_url().removeprefix("http://"), timeout=2 * CPU_CAP)
    server.rlimit(resource.RLIMIT_AS, (server.memory_info().vms + MEMORY_CAP // 2, limits[1]))
    try:
        before = sum(server.cpu_times()[:2])
        connection.request("POST", "/v1/requests", body, {"Authorization": f"Bearer {folder.read_token()}", **headers})
        response = connection.getresponse()
        return Refusal(f"{response.status} {json.load(response)['code']}", sum(server.cpu_times()[:2]) - before)
    finally:
        connection.close()
        server.rlimit(resource.RLIMIT_AS, limits)
