"""A person opens an alert, reads the front page and a report, and decides."""

import csv
import io
import re
from pathlib import Path

import httpx
import pytest
from support.browser import DESKTOP, PHONE, assert_fits, chromium, press, set_width, texts_of
from support.data import tickets, write_csv
from support.runs import train

from chunkwise.flows.stack.front_page import serving_front_page
from chunkwise.pipeline.registry.listing import summaries_of

TOPICS = {f"a_customer_asks_about_a_matter_of_the_kind_{n}": f"a{n} b{n} c{n}" for n in range(40)}
FIRST, SECOND = list(TOPICS)[:2]
ROWS = [
    (f"T-{n}", f"=<img src=x> {text}", label) for n, (text, label) in enumerate(tickets(1300, 0, TOPICS, 0.4))
]


def night(rows):
    source = write_csv(Path("export.csv").absolute(), rows, ("ticket", "text", "label"))
    return train(source, id_column="ticket", epochs=2, tolerance=1)


def swapped(rows):
    return [(*row[:2], {FIRST: SECOND, SECOND: FIRST}.get(row[2], row[2])) for row in rows]


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_each_button_does_what_it_says_and_the_page_then_tells_the_truth(registry, width):
    def standings():
        return [each.partition("\n")[0] for each in texts_of(browser, ".versions td:nth-child(3)")]

    night(ROWS[:1200])
    assert night(swapped(ROWS[:1200]))["checks"] == ["labels_changed"]
    with serving_front_page() as link, chromium() as browser:
        set_width(browser, width)
        browser.get(link)
        assert_fits(browser)
        assert texts_of(browser, ".finding code") == ["labels_changed"]
        number, ticket, label, old, text = texts_of(browser, ".hold .rows tr:nth-child(2) td")
        assert ((ticket, text, old), {label, old}) == (ROWS[int(number) - 1], {FIRST, SECOND})
        assert "chunkwise models" not in texts_of(browser, "section")[0]
        assert "is dismissed" in press(browser, "[name=dismiss]")
        assert (standings(), texts_of(browser, ".hold")) == (["dismissed", "champion"], [])

        night(swapped(ROWS))
        browser.refresh()
        assert "tickets/3 is the champion" in press(browser, "[name=accept]")
        assert "accepted by" in texts_of(browser, "tr.champion")[0]
        assert "tickets/1 is the champion" in press(browser, "[name=rollback]")
        assert standings() == ["rolled back", "dismissed", "champion"]
        assert "promote" not in texts_of(browser, "section")[0]
        assert texts_of(browser, "figure text").count("champion") == 1
        assert_fits(browser)

        browser.find_element("link text", "Version 3").click()
        assert texts_of(browser, "h2")[0] == "What changed against the champion, version 1"
        assert re.match(r"\d{4}-\d\d-\d\d", texts_of(browser, "time")[0])
        assert_fits(browser)
        cell = browser.find_elements("css selector", "#matrix a[href]")[-1]
        target = cell.get_dom_attribute("href")
        cell.find_element("css selector", "rect").click()
        assert texts_of(browser, f"{target} td")[1].startswith("T-")
        assert_fits(browser)
        browser.find_element("link text", "The front page").click()
        assert (texts_of(browser, "h1"), texts_of(browser, "img"), browser.get_log("browser")) == (
            ["chunkwise"],
            [],
            [],
        )


def test_all_rows_download_and_only_the_pages_own_fresh_forms_count(registry):
    night(ROWS[:1200])
    night(broken := swapped(ROWS[:1200]))
    with serving_front_page() as link, httpx.Client(follow_redirects=True, timeout=120) as client:
        page = client.get(link)
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        rows = list(csv.DictReader(io.StringIO(client.get(page.url.join("/rows/tickets/2")).text)))
        assert {row["id"] for row in rows} == {row[0] for row in broken if row[2] in (FIRST, SECOND)}
        assert all(row["input"].startswith("'=") and row["old label"] != row["label"] for row in rows)

        accept = page.url.join(re.search(r'action="(.*?/accept.*?)"', page.text)[1].replace("&amp;", "&"))
        assert httpx.post(accept).status_code == 401
        assert client.get(accept).status_code == 405
        assert client.post(accept, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert client.post(accept.copy_remove_param("key")).status_code == 403
        night(ROWS[:600])
        assert "Another run of tickets was held meanwhile" in client.post(accept).text
    assert [each.standing for each in summaries_of(registry, "tickets")] == ["champion", "held", "held"]
