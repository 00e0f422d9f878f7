from tests.support.monitored_server import client, cluster, data

__all__ = ["client", "cluster", "data"]
