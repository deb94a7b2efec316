"""The tutorial's second part, as it is written, and the alert when live accuracy falls."""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack

from support.data import relabelled, tickets
from support.processes import chunkwise, free_port
from support.runs import train
from support.serving import play, served

from chunkwise.pipeline import evaluate, load_model


def test_the_tutorial_leads_from_no_labels_to_a_better_model(
    pytestconfig, registry, encoder, prefect, scheduler, run
):
    port, printed = free_port(), ""
    page = (pytestconfig.rootpath / "docs/tutorial-feedback.md").read_text().replace(":8000", f":{port}")
    with ExitStack() as stack:
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
            if language == "python":
                exec(block, {})
                continue
            for program, *words in (shlex.split(line, comments=True) for line in block.splitlines()):
                if program == "curl":
                    subprocess.run([program, "--silent", "--fail", *words], check=True)
                elif words[0] == "serve":
                    stack.enter_context(chunkwise(*words, "--port", port)).wait_for_log("Serving")
                else:
                    printed += run(*words, *(["--scheduler", scheduler] if words[0] == "train" else []))
    expected = (
        "desk/1: promoted",
        "untested",
        "no accuracy, as",
        "desk/2: promoted",
        "(an underestimate, as test",
    )
    assert all(each in printed for each in expected), printed
    first, second = (evaluate(f"desk/{each}", "export/test.csv")["accuracy"] for each in (1, 2))
    assert 0.55 < first < second and not load_model("desk").is_untested


def test_a_fall_in_live_accuracy_is_reported_by_both_flows(prefect, train_command, source, web, run):
    hook = ("--notify", web.url("/hook"))
    train(source)
    with served("tickets", log="log") as client:
        play(client, tickets(300, seed=1))
        run("drift", "tickets", "log", *hook)
        assert web.posted == []
        play(client, relabelled(tickets(100, seed=2), {"login": "repair"}))
    run("drift", "tickets", "log", *hook)
    train_command(source, "--feedback", "log", "--accept-data-change", *hook)
    posted = list(map(json.loads, web.posted))
    assert [(each["name"], each["outcome"]) for each in posted] == [("tickets", "lost accuracy")] * 2
    [status] = json.loads(run("status", "tickets", "--json"))["models"]
    assert "has fallen" in status["waiting"][0] and status["waiting"][0] in posted[0]["text"]
