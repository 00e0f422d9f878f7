"""Every route that needs a token. The application and its OpenAPI document are both built from this table."""

from paceline.api import cluster, jobs, requests
from paceline.api.calls import Route
from paceline.api.requests import Request
from paceline.api.wire import LogPage, SettingsView, Status, Verdict
from paceline.projections.history import HistoryLine
from paceline.projections.views import Explanation, JobView, NodeView, PoolView, RunView

HEALTH_PATH = "/v1/health"
OPENAPI_PATH = "/v1/openapi.json"

ROUTES = [
    Route("POST", "/v1/requests", requests.send_requests, Verdict | list[Verdict], body=Request | list[Request]),
    Route("GET", "/v1/jobs", jobs.list_jobs, list[JobView]),
    Route("GET", "/v1/jobs/{job}", jobs.get_job, JobView),
    Route("GET", "/v1/jobs/{job}/wait", jobs.wait_for_job, JobView),
    Route("GET", "/v1/jobs/{job}/history", jobs.get_history, list[HistoryLine]),
    Route("GET", "/v1/jobs/{job}/explanation", jobs.explain_job, Explanation),
    Route("GET", "/v1/jobs/{job}/runs", jobs.list_runs, list[RunView]),
    Route("GET", "/v1/jobs/{job}/runs/{run}/logs", jobs.read_log, LogPage),
    Route("GET", "/v1/nodes", cluster.list_nodes, list[NodeView]),
    Route("GET", "/v1/nodes/{node}", cluster.get_node, NodeView),
    Route("GET", "/v1/pools", cluster.list_pools, list[PoolView]),
    Route("GET", "/v1/pools/{pool}", cluster.get_pool, PoolView),
    Route("GET", "/v1/settings", cluster.get_settings, SettingsView),
    Route("GET", "/v1/status", cluster.get_status, Status),
]
