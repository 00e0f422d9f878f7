"""Turns on Spark's authentication. Without it, whoever reaches the driver's port can run code as the driver's user."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

MADE_SECRET = "PACELINE_SPARK_SECRET"


@contextmanager
def authenticating(env: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The driver's environment, with a secret that lasts as long as the application.

    The settings are system properties, so that the user's own override them. Java reads them from a file with no
    name, since every user can see a command line.
    """
    secret = secrets.token_hex(32)
    with tempfile.TemporaryFile("w+") as options:
        options.write(f"-Dspark.authenticate=true -Dspark.authenticate.secret={secret}\n")
        options.seek(0)
        os.set_inheritable(options.fileno(), True)
        java_options = f"@/dev/fd/{options.fileno()} {env.get('SPARK_SUBMIT_OPTS', '')}"
        yield {**env, "SPARK_SUBMIT_OPTS": java_options, MADE_SECRET: secret}


def made_secret(conf: Mapping[str, str]) -> str | None:
    """The application's secret, unless it is the user's own."""
    secret = os.environ.get(MADE_SECRET)
    return secret if conf.get("spark.authenticate.secret") == secret else None
