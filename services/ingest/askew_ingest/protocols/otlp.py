"""OTLP's Export calls, in protobuf and in JSON."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from askew.errors import InvalidInput
from askew.runtime.rpc import LARGEST_MESSAGE
from askew_ingest.protocols.exchange import JSON, LARGEST_JSON, PROTOBUF, Reply, Request, Store
from askew_ingest.protocols.otlp_logs import write_logs
from askew_ingest.protocols.otlp_metrics import MetricWriter
from askew_ingest.protocols.spans import MALFORMED

_CAUSES_TOLD = 5


class Export:
    """The call for one signal."""

    def __init__(self, write: Callable[[bytes], Counter[str]], request: type[Message], response: Any, count: str):
        self._write, self._request, self._response, self._count = write, request, response, count

    @classmethod
    def of_metrics(cls, store: Store) -> "Export":
        write = MetricWriter(store).write
        return cls(write, ExportMetricsServiceRequest, ExportMetricsServiceResponse, "rejected_data_points")

    @classmethod
    def of_logs(cls, store: Store) -> "Export":
        write = partial(write_logs, store)
        return cls(write, ExportLogsServiceRequest, ExportLogsServiceResponse, "rejected_log_records")

    def __call__(self, body: bytes) -> Message:
        try:
            refused = +self._write(body)
        except DecodeError:
            raise InvalidInput(MALFORMED) from None
        causes = " ".join(cause for cause, _ in refused.most_common(_CAUSES_TOLD))
        response: Message = self._response(
            partial_success={self._count: refused.total(), "error_message": causes} if refused else None
        )
        return response

    def over_http(self, request: Request) -> Reply:
        if request.require_type(PROTOBUF, JSON) == JSON:
            response = self(self._from_json(request.body(LARGEST_JSON)))
            return Reply.of_json(HTTPStatus.OK, json_format.MessageToDict(response))
        response = self(request.body(LARGEST_MESSAGE))
        return Reply(HTTPStatus.OK, response.SerializeToString(), {"Content-Type": PROTOBUF})

    def _from_json(self, body: bytes) -> bytes:
        try:
            message = json_format.Parse(body, self._request(), ignore_unknown_fields=True)
        except (json_format.ParseError, ValueError) as error:
            raise InvalidInput(f"The body is not OTLP's JSON. {str(error)[:300]}") from None
        if isinstance(message, ExportLogsServiceRequest):
            _mend_ids(message)
        return message.SerializeToString()


def _mend_ids(request: ExportLogsServiceRequest) -> None:
    """OTLP writes ids in hexadecimal, which protobuf's own JSON has read as Base64."""
    for record in (one for source in request.resource_logs for logs in source.scope_logs for one in logs.log_records):
        try:
            record.trace_id, record.span_id = (
                bytes.fromhex(b64encode(read).decode()) for read in (record.trace_id, record.span_id)
            )
        except ValueError:
            raise InvalidInput("A traceId must have 32 hexadecimal digits, and a spanId 16.") from None
