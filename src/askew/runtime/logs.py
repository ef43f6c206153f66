"""What a process writes to standard error: lines for people, or JSON for a log store."""

import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime
from typing import Any

from askew.errors import InvalidInput
from askew.runtime import telemetry


class JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if current := telemetry.traceparent():
            _, line["trace_id"], line["span_id"], _ = current.split("-")
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def set_up_logs(service: str) -> None:
    """Follow ASKEW_LOG_FORMAT. A wrong value raises, once there is a log to report it in."""
    form = os.environ.get("ASKEW_LOG_FORMAT") or "text"
    logging.basicConfig(format=f"%(asctime)s {service}: %(message)s", datefmt="%H:%M:%S")
    for package in ("askew", f"askew_{service}"):
        logging.getLogger(package).setLevel(logging.INFO)
    if form == "json":
        for handler in logging.getLogger().handlers:
            handler.setFormatter(JsonLines(service))
        # Python would print these itself, in lines that are not JSON.
        logging.captureWarnings(True)
        sys.excepthook = _log_uncaught
        threading.excepthook = lambda hook: _log_uncaught(hook.exc_type, hook.exc_value, hook.exc_traceback)
    elif form != "text":
        raise InvalidInput(f"ASKEW_LOG_FORMAT must be text or json, not {form!r}.")


def _log_uncaught(*exception: Any) -> None:
    logging.getLogger(__name__).critical("Askew hit a fault of its own.", exc_info=exception)
