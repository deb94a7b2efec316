import base64
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families
from support.data import tickets, write_csv
from support.images import stripes, write_images
from support.processes import wait_for
from support.runs import train

from chunkwise.pipeline import load_model
from chunkwise.pipeline.serving import settings

TEXTS = [text for text, _ in tickets(40, seed=9)]


def predictions(answer):
    assert answer.status_code == 200, answer.text
    return answer.json()["predictions"]


def test_it_answers_as_predict_does_alone_and_in_a_crowd(registry, source, serve, run):
    train(source, target_precision=0.99, out_of_scope=True)
    rows = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    expected = list(
        map(json.loads, run("predict", "tickets", "rows.jsonl", "--json", "--top", 2).splitlines())
    )
    client = serve("tickets")
    assert predictions(client.post("/predict", json={"rows": rows, "top": 2})) == expected
    with ThreadPoolExecutor(8) as pool:
        alone = pool.map(
            lambda row: predictions(client.post("/predict", json={"rows": [row], "top": 2}))[0], rows
        )
        assert list(alone) == expected
    one = json.loads(run("predict", "tickets", "--text", TEXTS[0], "--json"))
    assert predictions(client.post("/predict", json={"texts": TEXTS[:1]})) == [one]
    assert predictions(client.post("/predict", json={"texts": []})) == []

    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {each.name: each.value for family in families for each in family.samples}
    assert (values["chunkwise_rows_total"], values["chunkwise_model_version"]) == (81, 1)
    assert client.get("/ready").json() == {"status": "ok", "name": "tickets", "version": 1, "problems": []}
    described = client.get("/openapi.json").json()
    assert {"/predict", "/invocations", "/feedback", "/health", "/ready", "/metrics"} == set(
        described["paths"]
    )
    assert set(one) - {"text"} <= set(described["components"]["schemas"]["Prediction"]["properties"])


def test_mlflows_clients_get_what_mlflows_server_would_give(champion, serve, run):
    import mlflow.pyfunc
    from mlflow.pyfunc.scoring_server import invocations
    from mlflow.pyfunc.scoring_server.client import ScoringServerClient

    run("models", "export", champion, "exported")
    client, theirs = serve(champion), mlflow.pyfunc.load_model("exported")
    frame = pd.DataFrame({"id": range(3), "text": TEXTS[:3]})
    bodies = [
        {"inputs": TEXTS[:3]},
        {"inputs": {"text": TEXTS[:3]}},
        {"instances": TEXTS[:3]},
        {"dataframe_split": frame.to_dict("split")},
        {"dataframe_records": frame.to_dict("records")},
    ]
    for content, kind in [
        *((json.dumps(each), "application/json") for each in bodies),
        (frame.to_csv(), "text/csv"),
    ]:
        ours = client.post("/invocations", content=content, headers={"Content-Type": kind})
        assert ours.json() == json.loads(invocations(content, kind, theirs, None).response), content
    own_client = ScoringServerClient("127.0.0.1", client.base_url.port)
    own_client.ping()
    assert own_client.invoke(frame).get_predictions()["label"].tolist() == load_model(champion).predict(frame)


def test_bad_input_names_its_field_and_too_much_is_refused(champion, serve):
    client = serve(champion)
    for path, body, status, words in (
        ("/predict", b"{", 400, "JSON object with `texts`"),
        ("/predict", {"text": ["a"]}, 400, "unknown field `text`"),
        ("/predict", {"texts": "a"}, 400, "$.texts"),
        ("/predict", {"texts": ["a", 7]}, 400, "$.texts[1]"),
        ("/predict", {"texts": ["a"], "top": 0}, 400, "$.top"),
        ("/predict", {"images": ["a"]}, 400, "takes texts"),
        ("/predict", {"rows": [{"text": "a"}, {"body": "b"}]}, 400, "rows[1] lacks the column 'text'"),
        ("/predict", {"rows": [{"text": ["a"]}]}, 400, "rows[0], column 'text'"),
        ("/predict", b'{"rows": [{"text": ' + b"[" * 100_000, 400, "nested too deeply"),
        ("/predict", {"texts": [""] * (settings.MOST_ROWS + 1)}, 413, "`texts` has 10,001 rows"),
        ("/predict", b" " * (settings.MOST_BODY_BYTES + 1), 413, "over 10 MB"),
        ("/predict", iter([b" " * (1 << 20)] * 11), 413, "over 10 MB"),
        ("/invocations", {"rows": []}, 400, "dataframe_split"),
        ("/invocations", {"dataframe_split": {"columns": ["text"], "data": [[1, 2]]}}, 400, "data[0]"),
        ("/nowhere", {}, 404, "POST /predict"),
    ):
        answer = client.post(path, **{"json" if isinstance(body, dict) else "content": body})
        assert (answer.status_code, words in answer.json()["message"]) == (status, True), answer.text
    assert client.post("/invocations", content="a", headers={"Content-Type": "text/html"}).status_code == 415
    assert len(predictions(client.post("/predict", json={"texts": ["", "\0", "word " * 100_000]}))) == 3


def test_a_token_guards_all_but_the_probes(champion, serve):
    client = serve(champion, token="hush")
    for header in ({}, {"Authorization": "Bearer hus"}, {"Authorization": "Basic hush"}):
        for method, path in (("POST", "/predict"), ("POST", "/invocations"), ("GET", "/metrics")):
            assert client.request(method, path, headers=header).status_code == 401
    assert client.get("/health").json() == {"status": "ok"}
    assert predictions(
        client.post("/predict", json={"texts": ["a"]}, headers={"Authorization": "Bearer hush"})
    )


def test_overload_is_refused_and_those_let_in_are_answered(champion, serve, monkeypatch):
    client, may_go = serve(champion), threading.Event()
    model = client.follower.current.model
    predictions = model.predictions
    monkeypatch.setattr(settings, "MOST_OPEN_REQUESTS", 3)
    monkeypatch.setattr(model, "predictions", lambda inputs: may_go.wait() and predictions(inputs))
    with ThreadPoolExecutor(8) as pool:
        sent = [pool.submit(client.post, "/predict", json={"texts": ["word " * 5000]}) for _ in range(8)]
        try:
            wait_for(lambda: sum(each.done() for each in sent) == 5)
            assert httpx.get(client.base_url.join("/health")).status_code == 200
        finally:
            may_go.set()
    assert sorted(each.result().status_code for each in sent) == [200] * 3 + [503] * 5
    assert {each.result().headers.get("Retry-After") for each in sent} == {None, "1"}


def test_a_table(registry, serve):
    rows = [(number % 2 * 50 + number / 100, "ab"[number % 2], number % 2) for number in range(200)]
    source = write_csv(Path("table.csv"), rows, ("age", "plan", "label"))
    train(source, numeric_columns="age", categorical_columns="plan")
    client, asked = serve("tickets"), [{"age": 51, "plan": "b"}, {"Plan": "a", "age": None}]
    assert [each["label"] for each in predictions(client.post("/predict", json={"rows": asked}))] == [
        "1",
        "0",
    ]
    for row, words in (
        ({"age": "old", "plan": "a"}, "rows[0], column 'age'"),
        ({"age": 1}, "lacks the column 'plan'"),
    ):
        assert words in client.post("/predict", json={"rows": [row]}).json()["message"]


def test_images_are_answered_and_their_log_is_a_source(registry, serve, run):
    train(write_images("images", stripes(240)), model="mlp", epochs=3)
    paths = sorted(write_images("new", stripes(60, seed=1)).rglob("*.png"))
    client, encoded = (
        serve("tickets", log="log"),
        [base64.b64encode(each.read_bytes()).decode() for each in paths],
    )
    expected = load_model("tickets").predict(paths)
    parquet = io.BytesIO()
    pd.DataFrame({"image": [each.read_bytes() for each in paths]}).to_parquet(parquet)
    for answer in (
        client.post("/predict", json={"images": encoded}),
        client.post("/invocations", json={"inputs": encoded}),
        client.post(
            "/invocations",
            content=parquet.getvalue(),
            headers={"Content-Type": "application/vnd.apache.parquet"},
        ),
    ):
        assert [each["label"] for each in predictions(answer)] == expected
    for bad in (str(paths[0]), base64.b64encode(b"no image").decode()):
        answer = client.post("/predict", json={"images": [encoded[0], bad]})
        assert (answer.status_code, "images[1]" in answer.text) == (400, True)
    result = json.loads(run("drift", "tickets", "log", "--since", "1h", "--json"))
    assert (result["outcome"], result["rows"] >= 60, result["warnings"][1:]) == ("steady", True, [])
    assert json.loads(run("suggest", "tickets", "log", "--output", "next.csv", "--json"))["unlabelled"] >= 60


def test_the_log_is_read_by_drift_and_suggest_and_its_faults_fail_no_request(champion, serve, run):
    client = serve(champion, log="log")
    predictions(client.post("/predict", json={"texts": TEXTS}))
    predictions(
        client.post("/invocations", json={"dataframe_records": [{"Text": "a new one", "ID": 7, "TEXT": ""}]})
    )
    [file] = Path("log").glob("*.jsonl")
    lines = list(map(json.loads, file.read_text().splitlines()))
    assert [each["text"] for each in lines] == [*TEXTS, "a new one"]
    assert (lines[-1]["id"], lines[-1]["answered_by"]) == (7, "tickets/1")
    assert json.loads(run("drift", champion, "log", "--since", "1h", "--json"))["rows"] == 41
    assert json.loads(run("suggest", champion, "log", "--output", "next.csv", "--json"))["unlabelled"] == 41
    file.unlink()
    file.mkdir()
    predictions(client.post("/predict", json={"texts": TEXTS}))
    assert client.get("/health").json()["problems"] == ["The log cannot be written: Is a directory."]
