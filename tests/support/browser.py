"""Headless Chromium, kept from the network."""

import os
import shutil
import tempfile
from contextlib import contextmanager

import pytest
from selenium import webdriver

_FLAGS = ("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "disable-dev-shm-usage")
_OFFLINE = (
    "disable-background-networking",
    "disable-component-update",
    "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def chromium():
    program, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (program and driver):
        pytest.skip("no chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        as_root = ["no-sandbox"] if os.geteuid() == 0 else []  # it does not start as root otherwise
        for flag in (*_FLAGS, *_OFFLINE, *as_root, f"user-data-dir={profile}", "window-size=1280,900"):
            options.add_argument(f"--{flag}")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
            browser.set_script_timeout(120)
            yield browser
