"""The HTTP API. The bodies that it shares with the client are in `events.wire`."""
