"""AWS settings: passed on to workers, and kept out of messages."""

import os
import re

_AWS_SETTINGS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET", "AWS_SESSION", "AWS_ENDPOINT", "AWS_REGION", "AWS_DEFAULT_REGION")


def own_credentials() -> dict[str, str]:
    """This process's AWS keys, region and endpoint, for workers. Send them by reference: Ray logs arguments."""
    return {name: value for name, value in os.environ.items() if name.startswith(_AWS_SETTINGS)}


def adopt_credentials(credentials: dict[str, str]) -> None:
    """On a worker: use the driver's settings, unless this node has keys of its own."""
    if "AWS_ACCESS_KEY_ID" not in os.environ:
        os.environ.update(credentials)


def redact(message: str) -> str:
    """A message without the AWS secrets, which a server may echo, and without passwords in URLs."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if len(secret := os.environ.get(name, "")) >= 12:
            message = message.replace(secret, "***")
    return re.sub(r"(?<=://)[^/@\s]+@", "***@", message)
