"""What a person sees in a browser."""

import re
from pathlib import Path

from support.browser import chromium
from support.data import relabelled, tickets, write_csv
from support.processes import start_training, suspended, wait_for

MARKUP = "<img src=x onerror=alert(1)>"
PLOTTED_TASKS = """
const models = (window.Bokeh?.documents ?? []).flatMap(document => [...document.all_models]);
return models.filter(model => model.data?.name).flatMap(model => [...model.data.name]);
"""


def test_the_dashboard_during_a_run_and_then_the_report(prefect, registry):
    source = write_csv(Path("tickets.csv"), relabelled(tickets(600, noise=0.4), {"login": MARKUP}))
    flags = ("--workers", 2, "--chunks", 3, "--average-every", 4, "--epochs", 2, "--target-precision", 0.8)
    with chromium() as browser, start_training(source, *flags, "--worker-timeout", 600) as command:
        command.wait_for_log("Dask dashboard")
        workers = command.members("multiprocessing")
        command.wait_for_log("Epoch 1")
        with suspended(workers):  # or the run races the browser, which draws slowly without a GPU
            browser.get(re.search(r"Dask dashboard: (\S+)", command.stderr)[1])
            wait_for(lambda: {"local-step", "outer-step"} <= set(browser.execute_script(PLOTTED_TASKS)))
            assert "Dask" in browser.title
            browser.get("about:blank")
        browser.get_log("browser")

        result = command.result()
        browser.get(Path(result["report"]).as_uri())

        def texts(selector):
            return [element.text for element in browser.find_elements("css selector", selector)]

        assert texts(".verdict") == [f"Promoted. {result['reason']}"]
        assert f"{result['routing']['share']:.1%} of the test rows can be routed" in texts("body")[0]
        assert sorted(texts("#labels td.name")) == sorted(result["labels"])
        assert texts("#matrix > text").count(MARKUP) == 2
        assert (len(texts(".lane")), len(texts("figure svg"))) == (2, 4)
        assert len(texts("#mistakes tr")) > 1
        assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
        assert (texts("img"), browser.get_log("browser")) == ([], [])
