"""Opens local pages in a real headless Chromium, which is kept off the network.

Usage: python -m tests.support.browser PAGE.html PICTURE.png    (takes the README's picture)
"""

import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Page, sync_playwright

from tests.support.programs import CHROMIUM

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Visit(NamedTuple):
    page: Page
    # Requests other than for the page itself, dialogs, and all that the console was told.
    surprises: list[str]


@contextlib.contextmanager
def chromium():
    path = CHROMIUM.require()
    with sync_playwright() as playwright:
        # Its sandbox cannot start as root.
        options = {"executable_path": path, "args": FLAGS, "chromium_sandbox": os.geteuid() != 0}
        with contextlib.closing(playwright.chromium.launch(**options)) as browser:
            yield browser


@contextlib.contextmanager
def open_page(browser, path, width=1100, scheme="light", scale=1):
    address, surprises = Path(path).resolve().as_uri(), []
    screen = {"viewport": {"width": width, "height": 800}, "device_scale_factor": scale}
    with browser.new_context(color_scheme=scheme, offline=True, **screen) as context:
        page = context.new_page()
        page.on("request", lambda request: request.url == address or surprises.append(request.url))
        page.on("console", lambda message: surprises.append(message.text))
        page.on("dialog", lambda dialog: surprises.append(dialog.message) or dialog.dismiss())
        page.goto(address)
        yield Visit(page, surprises)


if __name__ == "__main__":
    with chromium() as browser, open_page(browser, sys.argv[1]) as visit:
        visit.page.screenshot(path=sys.argv[2], full_page=True)
