"""Debian's chromium, which can reach nothing but this machine's loopback."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from askew.demo.receivers import WebInbox
from askew.runtime.ports import LOOPBACK

CHROMIUM = shutil.which("chromium")
# Names under .test stand for other sites.
_NAMES = f"MAP *.test {LOOPBACK}, MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"
_OPTIONS = ["--disable-background-networking", "--no-proxy-server", f"--host-resolver-rules={_NAMES}"]


class OtherSite(WebInbox):
    """Serves an empty page. It is reached under a name of its own."""

    def answer(self, request):
        return 200, {"Content-Type": "text/html"}, b"<!doctype html><title>Elsewhere</title><body>"


@contextmanager
def running_browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Debian's chromium for this test.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=_OPTIONS) as browser,
    ):
        yield browser
