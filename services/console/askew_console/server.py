"""The console's start. It keeps nothing, so it has no folder."""

from flask import Flask

from askew.runtime.service import Service
from askew.runtime.settings import split_address
from askew.runtime.web import WebServer
from askew_console.admission import guard

_LARGEST_FORM = 1 << 17


def start(service: Service) -> Flask:
    settings = service.settings
    app = Flask(__package__, static_folder=None)
    guard(app, [split_address(settings.listen)[0], *settings.console_hosts.split(",")])
    service.on_close(WebServer(settings.listen, app, _LARGEST_FORM).stop)
    return app
