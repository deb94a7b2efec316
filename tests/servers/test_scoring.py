"""A model at work: the scoring flow, and MLflow's server."""

import filecmp
import itertools
import json
from pathlib import Path

import httpx
import pandas as pd
import pytest
from support.data import tickets, write_csv
from support.processes import Program, chunkwise, free_port, wait_for
from support.runs import train

from chunkwise.cli.main import main
from chunkwise.flows.score import score
from chunkwise.flows.train import train as train_flow
from chunkwise.pipeline import InputError
from chunkwise.pipeline.registry.connection import tracking_uri


@pytest.mark.soak
def test_a_million_rows_equal_predicts_though_the_cluster_dies_and_the_champion_changes(
    prefect, registry, source, home
):
    train(source, target_precision=0.9)
    train(source, max_features=30)
    texts = itertools.cycle(text[:30] for text, _ in tickets(5003, seed=1))
    write_csv(Path("large.csv"), zip(range(1_000_000), texts, strict=False), ("id", "text"))
    Path("out").mkdir()
    with chunkwise("score", "tickets", "large.csv", "out/flow.jsonl", "--workers", 2, "--json") as command:
        wait_for(lambda: any(home.glob("work/scratch/*/piece-*")), what=lambda: command.stderr)
        assert not Path("out/flow.jsonl").exists()
        command.member("local_scheduler").kill()
        assert main(["models", "promote", "tickets/2"]) == 0
        result = command.result()
        assert "The score step failed and will be retried" in command.stderr
    assert [path.name for path in Path("out").iterdir()] == ["flow.jsonl"]
    assert (result["version"], result["rows"], sum(result["labels"].values())) == (1, 1_000_000, 1_000_000)
    assert main(["predict", "tickets/1", "large.csv", "--output", "direct.jsonl"]) == 0
    assert filecmp.cmp("out/flow.jsonl", "direct.jsonl", shallow=False)
    assert result["unsure"] == Path("direct.jsonl").read_text().count('"unsure": true') > 0


def test_from_python_with_frames_and_buckets(prefect, registry, scheduler, s3):
    frame = pd.DataFrame(tickets(600), columns=["text", "label"])
    assert train_flow(frame, effort="fast", vectors="none", scheduler=scheduler)["name"] == "dataframe"
    score("dataframe", frame, "s3://bucket/out.parquet", top=2, workers=1)
    with s3.open("bucket/out.parquet") as file:
        scored = pd.read_parquet(file)
    assert scored["text"].tolist() == frame["text"].tolist()
    assert (scored["label"] == scored["input_label"]).mean() > 0.9
    assert (scored["probability_2"] <= scored["probability"]).all()
    with pytest.raises(InputError, match="must end in"):
        score("dataframe", frame, "out.txt")


def test_mlflow_serves_the_same_answers_as_predict(registry, source, capsys):
    train(source, target_precision=0.9)
    texts, port = [*(text for text, _ in tickets(20, seed=1)), "", "café"], free_port()
    assert main(["predict", "tickets", "--json", *(f"--text={text}" for text in texts)]) == 0
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    expected = [{key: line[key] for key in ("label", "probability", "unsure")} for line in lines]
    flags = (
        "-m",
        "models:/tickets@champion",
        "--env-manager",
        "local",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    )
    with Program("mlflow", "models", "serve", *flags, MLFLOW_TRACKING_URI=tracking_uri()) as server:
        server.wait_for_log("Uvicorn running")
        for body in ({"inputs": texts}, {"dataframe_records": [{"id": 1, "text": text} for text in texts]}):
            answer = httpx.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60)
            assert answer.raise_for_status().json()["predictions"] == expected
