"""The HTTP API. `wire` holds the shapes that it shares with the client, and imports no server code."""
