"""Every route that needs a token. The application and its OpenAPI document are both built from this table.

A new route also needs a line in `access`, which says who may call it.
"""

from paceline.api import audit, cluster, dry_run, jobs, logs, overview, requests, services, status, tokens, watch
from paceline.api.calls import Route
from paceline.api.request_shapes import Request
from paceline.events.checkpoints import Checkpoint
from paceline.events.log_pages import LogPage
from paceline.events.wire.bodies import METRICS_PATH, JournalView, SettingsView, Verdict
from paceline.events.wire.services import Endpoints, Preview, RolloutView, Version, VolumeView
from paceline.events.wire.status import Status
from paceline.events.wire.tokens import Caller, NewToken, TokenView
from paceline.events.wire.views import Autoscaling, Explanation, HistoryLine, JobView, NodeView, PoolView, RunView
from paceline.events.wire.watch import STREAM_MEDIA, Update
from paceline.projections.queries.node_map import NodeMap

OPENAPI_PATH = "/v1/openapi.json"

ROUTES = [
    Route("POST", "/v1/requests", requests.send_requests, Verdict | list[Verdict], body=Request | list[Request]),
    Route("POST", "/v1/dry-run", dry_run.dry_run, list[Preview], body=Request | list[Request]),
    Route("GET", "/v1/jobs", jobs.list_jobs, list[JobView]),
    Route("GET", "/v1/jobs/{job}", jobs.get_job, JobView),
    Route("GET", "/v1/jobs/{job}/wait", jobs.wait_for_job, JobView),
    Route("GET", "/v1/jobs/{job}/history", jobs.get_history, list[HistoryLine]),
    Route("GET", "/v1/jobs/{job}/explanation", jobs.explain_job, Explanation),
    Route("GET", "/v1/jobs/{job}/runs", jobs.list_runs, list[RunView]),
    Route("GET", "/v1/jobs/{job}/runs/{run}/logs", logs.read_log, LogPage),
    Route("GET", "/v1/jobs/{job}/endpoints", services.get_endpoints, Endpoints),
    Route("GET", "/v1/jobs/{job}/rollout", services.get_rollout, RolloutView),
    Route("GET", "/v1/jobs/{job}/versions", services.list_versions, list[Version]),
    Route("GET", "/v1/volumes", services.list_volumes, list[VolumeView]),
    Route("GET", "/v1/nodes", cluster.list_nodes, list[NodeView]),
    Route("GET", "/v1/nodes/{node}", cluster.get_node, NodeView),
    Route("POST", "/v1/nodes/{node}/reclaim", requests.reclaim_node, Verdict),
    Route("GET", "/v1/pools", cluster.list_pools, list[PoolView]),
    Route("GET", "/v1/pools/{pool}", cluster.get_pool, PoolView),
    Route("GET", "/v1/autoscaling", cluster.get_autoscaling, Autoscaling),
    Route("GET", "/v1/settings", cluster.get_settings, SettingsView),
    Route("GET", "/v1/journal", audit.get_journal, JournalView),
    Route("GET", "/v1/checkpoint", audit.get_checkpoint, Checkpoint),
    Route("GET", "/v1/history", audit.list_history, list[HistoryLine]),
    Route("GET", "/v1/status", status.get_status, Status),
    Route("GET", "/v1/overview", overview.get_overview, overview.Overview),
    Route("GET", "/v1/map", overview.get_map, NodeMap),
    Route("GET", "/v1/series", overview.get_series, overview.UseOverTime),
    Route("GET", "/v1/nodes/{node}/runs", overview.list_node_runs, list[overview.NodeRun]),
    Route("GET", "/v1/watch/jobs", watch.watch_jobs, Update[JobView], media=STREAM_MEDIA),
    Route("GET", "/v1/watch/nodes", watch.watch_nodes, Update[NodeView], media=STREAM_MEDIA),
    Route("GET", "/v1/watch/pools", watch.watch_pools, Update[PoolView], media=STREAM_MEDIA),
    Route("GET", "/v1/watch/position", watch.watch_position, Update[None], media=STREAM_MEDIA),
    Route("GET", METRICS_PATH, cluster.get_metrics, str, media="text/plain"),
    Route("GET", "/v1/whoami", tokens.whoami, Caller),
    Route("GET", "/v1/tokens", tokens.list_tokens, list[TokenView]),
    Route("POST", "/v1/tokens", tokens.create_token, NewToken),
    Route("POST", "/v1/tokens/{name}/revoke", tokens.revoke_token, TokenView),
]
