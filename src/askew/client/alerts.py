"""The client's calls to the alerter."""

from askew.client.connection import Connection
from askew.v1 import alerter_pb2
from askew.v1.config_pb2 import Config


class AlertCalls:
    connection: Connection

    def _apply_routing(self, config: Config) -> None:
        request = alerter_pb2.ApplyRoutingRequest(receivers=config.receivers, routes=config.routes)
        self.connection.call("alerter", self.connection.alerter.ApplyRouting, request)
