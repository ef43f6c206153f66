"""The calls that look at what has arrived."""

from askew.client.connection import Connection


class SourceCalls:
    connection: Connection
