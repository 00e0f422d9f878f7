"""What the API shows an agent in order to read logs."""

import hmac


def authorization(token: str) -> str:
    """Derived from the shared token, so that what crosses the network opens logs and nothing else."""
    return f"Bearer {hmac.digest(token.encode(), b'paceline logs', 'sha256').hex()}"
