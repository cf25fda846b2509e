"""One kernel, called by other processes of the same user."""

from .client import Client, connect
from .server import Server

__all__ = ["Client", "Server", "connect"]
