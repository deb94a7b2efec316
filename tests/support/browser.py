"""Headless Chromium, kept from the network."""

import os
import shutil
import tempfile
from contextlib import contextmanager

import pytest
from selenium import webdriver

from support.processes import wait_for

_FLAGS = ("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "disable-dev-shm-usage")
_MISFITS = """
const page = document.documentElement, box = element => element.getBoundingClientRect();
const clipped = [...document.querySelectorAll("figure text")].filter(
    text => box(text).left < box(text.closest("svg")).left
        || box(text).right > box(text.closest("svg")).right);
const squeezed = [...document.querySelectorAll("td")].filter(
    cell => cell.checkVisibility() && cell.innerText.length > 12 && box(cell).width < 60);
const found = [...clipped, ...squeezed].map(each => each.textContent);
return page.scrollWidth > page.clientWidth ? [page.scrollWidth, ...found] : found;
"""
_OFFLINE = (
    "disable-background-networking",
    "disable-component-update",
    "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


PHONE, DESKTOP = 375, 1280


def set_width(browser, width):
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def texts_of(browser, selector):
    return [element.text for element in browser.find_elements("css selector", selector)]


def press(browser, selector):
    """Return the notice on the page that follows."""
    before = browser.current_url
    browser.find_element("css selector", selector).click()
    wait_for(lambda: browser.current_url != before and texts_of(browser, "#notice"), 90)
    return texts_of(browser, "#notice")[0]


def assert_fits(browser):
    """Nothing is wider than the screen, no chart has lost a sign, and no column has one letter a line."""
    assert browser.execute_script(_MISFITS) == []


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
