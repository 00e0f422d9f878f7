"""A made-up cluster and made-up jobs, as the manifests of a scenario."""

import random
from typing import Any

Manifest = dict[str, Any]

# How many in ten nodes are of each kind, with its cores, GiB and GPUs.
NODE_KINDS = ((4, 64, 256, 0), (3, 96, 768, 0), (2, 128, 512, 0), (1, 96, 768, 8))
CPU_SHAPES = [(cpu, cpu * ratio, 0) for cpu in (0.5, 1, 1.5, 2, 4) for ratio in (1, 2, 4, 8)]
GPU_SHAPES = [(1, 4, 0.25), (2, 8, 0.5), (4, 32, 1), (8, 64, 2)]
GPU_JOBS = 0.01


def _resources(cpu: float, memory: float, gpu: float) -> Manifest:
    return {"cpu": cpu, "memory": f"{int(memory * 1024)}Mi"} | ({"gpu": gpu} if gpu else {})


def mixed_nodes(count: int) -> list[Manifest]:
    return [
        {"name": f"kind{kind}", "count": count * tenths // 10, "resources": _resources(*size)}
        for kind, (tenths, *size) in enumerate(NODE_KINDS)
    ]


def mixed_jobs(count: int, instances: int, pools: list[str], name: str = "job") -> list[Manifest]:
    """Jobs that never end, dealt to the pools in turn."""
    chance = random.Random(name)
    return [
        {
            "name": f"{name}-{number}",
            "pool": pools[number % len(pools)],
            "instances": instances,
            "resources": _resources(*chance.choice(GPU_SHAPES if chance.random() < GPU_JOBS else CPU_SHAPES)),
        }
        for number in range(count)
    ]


def submitted_at_once(nodes: list[Manifest], pools: list[Manifest], jobs: list[Manifest]) -> Manifest:
    return {"nodes": nodes, "pools": pools, "timeline": [{"at": 0, "submit": job} for job in jobs]}
