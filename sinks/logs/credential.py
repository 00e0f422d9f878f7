"""The credential with which the API reads an agent's logs."""

import hmac


def authorization(token: str) -> str:
    """Derived from the shared token, so that what crosses the network opens logs and nothing else."""
    return f"Bearer {hmac.digest(token.encode(), b'paceline logs', 'sha256').hex()}"
