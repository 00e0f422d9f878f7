from tests.support.served import alone, client, paceline, server

__all__ = ["alone", "client", "paceline", "server"]
