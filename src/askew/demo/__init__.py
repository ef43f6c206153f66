"""`askew demo`: the real services, generated data, and local stand-ins for Slack and a mail server."""

from askew.demo.play import run_demo

__all__ = ["run_demo"]
