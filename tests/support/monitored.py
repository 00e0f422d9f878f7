"""Asking a server for its metrics and health."""

import http.client
import re
from typing import Any
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import PATIENCE, Cluster, Server

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def small_job(name: str, command: str = "sleep 120", **more: object) -> dict[str, Any]:
    return {"kind": "Job", "name": name, "command": command, "resources": {"cpu": 0.1}, **more}


def fetch(url: str, headers: dict[str, str] | None = None) -> tuple[http.client.HTTPResponse, str]:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=PATIENCE)
    try:
        connection.request("GET", f"{parts.path}?{parts.query}", headers=headers or {})
        response = connection.getresponse()
        return response, response.read().decode()
    finally:
        connection.close()


def metrics_url(cluster: Cluster, server: Server) -> str:
    found = cluster.until(lambda: re.findall(r"metrics_port=(\d+)", server.log), "it serves metrics")
    return f"http://127.0.0.1:{found[-1]}"


class Scrape:
    def __init__(self, url: str) -> None:
        self.text = fetch(f"{url}/metrics")[1]
        self.families = list(text_string_to_metric_families(self.text))

    def __call__(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        samples = (sample for family in self.families for sample in family.samples)
        return sum(it.value for it in samples if it.name == f"paceline_{name}" and labels.items() <= it.labels.items())
