"""Debian's chromium, which can reach nothing but this machine's loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from askew.demo.receivers import LOOPBACK

CHROMIUM = shutil.which("chromium")
# Names under .test stand for other sites.
_NAMES = f"MAP *.test {LOOPBACK}, MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"
_OPTIONS = ["--disable-background-networking", "--no-proxy-server", f"--host-resolver-rules={_NAMES}"]


@contextmanager
def running_browser():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=_OPTIONS) as browser,
    ):
        yield browser
