"""Chromium, on a real `runlane dev`."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import PATIENCE, until

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium")
    assert path, "These tests need `chromium` on PATH. On Debian: apt-get install chromium"
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def sign_in_link(fleet):
    dev = fleet.start("dev", "tests.console.browser.jobs:app", "--port", "0", RUNLANE_LEASE_SECONDS="120")
    return until(lambda: re.search(r"Console: (\S+)\n", dev.output), "the sign-in link")[1]


@pytest.fixture
def new_page(chromium, sign_in_link):
    """A test fails if a script does, if the policy blocks anything, or if a page asks another host for anything."""
    site, contexts, faults = sign_in_link.partition("/sign-in")[0], [], []

    def new_page(*, phone=False, **options):
        contexts.append(chromium.new_context(base_url=site, **(PHONE if phone else {}), **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
        page.on("request", lambda it: it.url.startswith(site) or faults.append(it.url))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert faults == []
