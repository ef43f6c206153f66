"""The console's start. It keeps nothing, so it has no folder."""

import threading
from functools import partial

from flask import Flask

from askew.runtime.security import Gate
from askew.runtime.service import Service
from askew.runtime.settings import SERVICES, split_address
from askew.runtime.web import WebServer
from askew_console.app import make_app, warm_up
from askew_console.link import Link

_LARGEST_FORM = 1 << 17
_PROBE_EVERY_SECONDS = 1


def start(service: Service) -> Flask:
    settings, link = service.settings, Link(service.settings.peers)
    service.on_close(link.close)
    for name in SERVICES:
        service.repeat(partial(link.probe, name), pause=_PROBE_EVERY_SECONDS)
    gate = Gate(settings.listen)
    names = [split_address(settings.listen)[0], (gate.tls and gate.tls.name) or "", *settings.console_hosts.split(",")]
    app = make_app(link, names, gate.tokens)
    threading.Thread(target=warm_up, args=(app,), daemon=True).start()
    service.on_close(WebServer(settings.listen, app, _LARGEST_FORM).stop)
    return app
