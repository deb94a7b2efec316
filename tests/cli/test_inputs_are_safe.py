"""No command writes over what it reads, or shows the source's authorization to another server."""

import os
import shutil
from pathlib import Path

import pytest
from support.data import tickets, write_csv
from support.runs import new_run, score, train
from support.web import WebServer

from chunkwise.pipeline import InputError, steps
from chunkwise.pipeline.data.fetch.opening import authorization_for, open_source
from chunkwise.pipeline.data.fetch.overwriting import refuse_to_replace

TOKEN = "Bearer hush"


@pytest.fixture(autouse=True)
def rows():
    shutil.copytree(Path(__file__).parents[1] / "release/be5241e/text", "model")
    Path("data").mkdir()
    write_csv(Path("other.csv"), tickets(60))
    return write_csv(Path("data/train.csv"), tickets(60))


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "evaluate model data/train.csv --suspects data/train.csv",
        "evaluate model data/train.csv --suspects ./data/../data/train.csv",
        "evaluate model file://{here}/data/train.csv --suspects local://{here}/data/train.csv",
        "evaluate model soft.csv --suspects file://{here}/data/train.csv",
        "evaluate model data/train.csv --suspects soft.csv",
        "evaluate model data/train.csv --suspects hard.csv",
        "evaluate model data --suspects linked/train.csv",
        "evaluate model data/*.csv --suspects data/train.csv",
        "evaluate model data --against other.csv --suspects other.csv",
        "predict model other.csv data --output data/train.csv",
        "predict model other.csv --json --output model/model.json",
        "predict model other.csv --json --output home/mlflow/mlflow.db",
        "score model data data/train.csv",
        "score model data config.csv --config config.csv",
        "split data/train.csv data --format csv",
        "split other.csv data/new/.. --test data/train.csv --format csv",
    ],
)
def test_an_output_never_replaces_an_input(run, rows, command):
    Path("soft.csv").symlink_to(rows)
    Path("linked").symlink_to("data")
    os.link(rows, "hard.csv")
    Path("config.csv").write_text("retries = 0")
    before = all_files()
    message = run(*command.format(here=Path.cwd()).split(), status=2)
    assert "Name another file" in message or "exists already" in message
    assert all_files() == before


def test_standard_input_and_the_scoring_flow_are_covered_too(run, rows, monkeypatch):
    with rows.open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert "standard input" in run("predict", "model", "-", "--output", rows, status=2)
    with pytest.raises(InputError, match="would replace"):
        score("model", "data", str(rows))


def test_answers_never_land_among_the_rows_of_a_folder(registry, source, run):
    train(source)
    write_csv(Path("new/monday.csv"), tickets(30))
    assert "lies in the folder new" in run("predict", "tickets", "new", "--output", "new/out.csv", status=2)
    with pytest.raises(InputError, match="lies in the folder"):
        score("tickets", "new", "new/answers/part-*.csv")
    assert [path.name for path in Path("new").iterdir()] == ["monday.csv"]


def test_an_earlier_output_beside_the_source_is_replaced(run):
    Path("data/out.csv").write_text("old")
    run("predict", "model", "data/train*", "--output", "data/out.csv")
    assert "probability" in Path("data/out.csv").read_text()


def test_an_output_on_s3_never_replaces_an_input(s3):
    s3.pipe({"bucket/in/a.csv": b"a", "bucket/in/b.csv": b"b", "bucket/in-out.csv": b"c"})
    for source in (
        "s3a://bucket/in/a.csv",
        "s3://bucket/in/",
        "s3://bucket/*/a*",
        "zip://x::s3://bucket/in/a.csv",
    ):
        with pytest.raises(InputError, match="would replace"):
            refuse_to_replace("s3://bucket/in/a.csv", [source])
    for output in ("in/b.csv", "in/a2.csv", "in-out.csv"):
        refuse_to_replace(f"s3://bucket/{output}", ["s3://bucket/in/a*", "s3://bucket/in/a.csv"])


@pytest.fixture
def elsewhere(monkeypatch):
    monkeypatch.setenv("CHUNKWISE_SOURCE_AUTHORIZATION", TOKEN)
    with WebServer() as server:
        yield server


def headers_sent_to(server):
    return {headers["Authorization"] for *_, headers in server.requests}


@pytest.mark.parametrize(
    "command",
    [
        "train",
        "check {source} --test {other}",
        "split {source} parts --test {other}",
        "evaluate model {source} --against {other}",
        "predict model {source} {other}",
    ],
)
def test_only_the_sources_server_gets_its_authorization(run, rows, web, elsewhere, command):
    source, other = (server.serve("/rows.csv", rows.read_bytes()) for server in (web, elsewhere))
    if command == "train":
        steps.download(new_run(source, test=other))
    else:
        run(*command.format(source=source, other=other).split())
    assert (headers_sent_to(web), headers_sent_to(elsewhere)) == ({TOKEN}, {None})


def test_a_redirect_loses_the_authorization_even_when_the_download_resumes(web, elsewhere):
    content = bytes(3_000_000)
    web.redirects["/rows.csv"] = elsewhere.serve("/rows.csv", content)
    elsewhere.faults, elsewhere.has_ranges = ["drop"], True
    with open_source(web.url("/rows.csv")) as source:
        assert source.path.read_bytes() == content
    assert (headers_sent_to(web), headers_sent_to(elsewhere)) == ({TOKEN}, {None})
    assert elsewhere.statuses == [200, 206]


def test_a_server_is_its_scheme_host_and_port(elsewhere, monkeypatch):
    source = "https://localhost/rows.csv"  # Nothing here connects.
    assert authorization_for("HTTPS://LocalHost:443/test.csv", [source]) == TOKEN
    assert authorization_for(source, ["rows.csv", source]) == TOKEN
    for other in ("http://localhost/", "http://localhost:443/", "https://localhost@127.0.0.1/"):
        assert authorization_for(other, [source, other]) is None
    assert authorization_for(source, ["rows.csv"]) is None
    monkeypatch.setenv("CHUNKWISE_SOURCE_AUTHORIZATION", f"{TOKEN}\nmore")
    with pytest.raises(InputError, match="one line") as caught:
        authorization_for(source, [source])
    assert "hush" not in str(caught.value)
