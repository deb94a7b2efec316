"""docs/kubernetes.md, followed on one machine. The pods share no folder, process or network address."""

import csv
import io
import json
import random
import shutil
from itertools import accumulate

import pytest
from support.data import TOPICS, tickets, write_csv
from support.pods import example, machines
from support.pods.cluster import Pod, running_example
from support.pods.image import build
from support.processes import FAST, wait_for

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]

ROWS = 30_000
# With this many labels and features, the state is sharded among the workers.
LABELS = TOPICS | {f"topic{number}": f"a{number} b{number} c{number} d{number}" for number in range(60)}
SETTINGS = (*FAST, "--max-features", "1000000", "--chunks", "4", "--epochs", "2")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if reason := machines.why_not():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("build")
    yield build(folder)
    shutil.rmtree(folder)


@pytest.fixture
def large_source(tmp_path):
    """Each text has a quoted line break, and many rare words."""
    generator, words = random.Random(0), [f"w{number:x}" for number in range(100_000)]
    shares = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    rows = [
        (f'{text}\n"{" ".join(generator.choices(words, cum_weights=shares, k=250))}"', label)
        for text, label in tickets(ROWS, topics=LABELS, noise=0.3)
    ]
    source = write_csv(tmp_path / "tickets.csv", rows)
    assert source.stat().st_size > 32 << 20
    return source


def rows_in(content):
    return list(csv.DictReader(io.StringIO(content.decode())))


def finished(program):
    """Libraries may log a traceback when a worker is lost, so only the status counts."""
    assert program.process.wait(900) == 0, program.stdout + program.stderr
    return program.stdout


def wait_for_first_epoch(command, logger):
    def has_ended():
        assert command.process.poll() is None, command.stdout + command.stderr + logger.stderr
        return "Epoch 1:" in logger.stdout + logger.stderr

    wait_for(has_ended, 900, lambda: logger.stdout + logger.stderr)


def champions_file(cluster, name, path):
    """Read it from S3 itself, which shows that MLflow keeps it there."""
    url = f"http://{cluster.pods['mlflow'].address}:5000/api/2.0/mlflow/registered-models/alias"
    answer = cluster.get(url, params={"name": name, "alias": "champion"}, headers={"Host": "localhost:5000"})
    ending = f"{answer.json()['model_version']['run_id']}/artifacts/{path}"
    with cluster.s3() as s3:
        keys = [each["Key"] for each in s3.list_objects_v2(Bucket="bucket", Prefix="models/")["Contents"]]
        [key] = (each for each in keys if each.endswith(ending))
        return s3.get_object(Bucket="bucket", Key=key)["Body"].read().decode()


def assert_lost_in_the_middle(cluster, name, victim):
    rounds = [*map(json.loads, champions_file(cluster, name, "rounds.jsonl").splitlines())]
    assert all(each.get("shards", 1) > 1 for each in rounds)
    took_part = [
        any(f"//{victim.address}:" in chunk["worker"] for chunk in each["chunks"]) for each in rounds
    ]
    assert took_part[0] and not took_part[-1]


def test_the_manual_gives_the_laptops_weights_though_workers_are_lost(image, large_source, tmp_path):
    commands = example.manual_commands()
    with running_example(image, tmp_path) as cluster:
        laptop, client = Pod(cluster.network, image, "laptop"), cluster.pods["prefect-worker"]
        for pod in (laptop, client):
            shutil.copy(large_source, pod.machine.tmp)
        plainly = ["chunkwise", "train", "tickets.csv", "--name", "routing", *SETTINGS, "--json"]
        expected = json.loads(finished(laptop.start(plainly)))["weights_sha256"]
        finished(laptop.execute("chunkwise", "predict", "routing", "tickets.csv", "--output", "labelled.csv"))
        labelled = rows_in((laptop.machine.tmp / "labelled.csv").read_bytes())
        assert len(labelled) == ROWS

        first, second = map(cluster.start_worker, ("first", "second"))
        assert finished(first.execute("find", "/tmp", "-name", "tickets.csv")) == ""
        assert "Read-only" in first.execute("touch", "/var/tmp/shared").finish(1).stderr

        # From the command line, on a source that only the client has. A worker's pod is killed.
        command = client.execute(*commands["chunkwise train"], *SETTINGS, "--json")
        wait_for_first_epoch(command, logger=command)
        first.machine.kill()
        assert json.loads(finished(command))["weights_sha256"] == expected
        assert_lost_in_the_middle(cluster, "trial", first)

        # Through the Prefect worker, on a source in S3. A worker's node dies, and so closes no connection.
        cluster.start_worker("third")
        with cluster.s3() as s3:
            s3.put_object(Bucket="bucket", Key="exports/tickets.csv", Body=large_source.read_bytes())
        finished(client.execute(*commands["chunkwise schedule"], *SETTINGS, "--work-dir", "s3://bucket/new"))
        command = client.execute(*commands["prefect deployment"])
        wait_for_first_epoch(command, logger=client.main)
        second.machine.ip("link set eth0 down")
        second.machine.kill()
        finished(command)
        assert (
            json.loads(champions_file(cluster, "routing", "model/model.json"))["weights_sha256"] == expected
        )
        assert_lost_in_the_middle(cluster, "routing", second)
        status = finished(client.execute(*commands["chunkwise status"], "routing"))
        assert all(each in status for each in ("version 1, promoted", "03:00 UTC", "waits for you  nothing"))

        cluster.start_worker("fourth")
        answers = [finished(pod.execute(*commands["chunkwise predict"])) for pod in (client, laptop)]
        assert answers[0] == answers[1] != ""
        score = commands["chunkwise score"]
        finished(client.execute(*score))
        with cluster.s3() as s3:
            listed = s3.list_objects_v2(Bucket="bucket", Prefix="labelled/part-")["Contents"]
            parts = [s3.get_object(Bucket="bucket", Key=each["Key"])["Body"].read() for each in listed]
        assert len(parts) > 1
        assert [row for part in parts for row in rows_in(part)] == labelled
        finished(client.execute(*score[:3], "tickets.csv", "labelled.csv", *score[5:]))
        assert rows_in((client.machine.tmp / "labelled.csv").read_bytes()) == labelled

        for name, port in (("prefect-server", 4200), ("mlflow", 5000)):  # as behind `kubectl port-forward`
            page = cluster.get(
                f"http://{cluster.pods[name].address}:{port}", headers={"Host": f"localhost:{port}"}
            )
            assert "<html" in page.raise_for_status().text


HOLD_THE_PROMOTION_LOCK = """
import time
from chunkwise.tasks.locks import lock_across_machines
with lock_across_machines("routing"):
    print("It is taken.", flush=True)
    time.sleep(3600)
"""


def test_a_schedule_goes_on_after_prefects_server_and_worker_are_killed_in_mid_run(image, source, tmp_path):
    def status():
        printed = finished(cluster.pods["prefect-worker"].execute("chunkwise", "status", "routing", "--json"))
        return json.loads(printed)["models"][0]

    with running_example(image, tmp_path) as cluster:
        client = cluster.pods["prefect-worker"]
        cluster.start_worker("first")
        with cluster.s3() as s3:
            s3.put_object(Bucket="bucket", Key="exports/tickets.csv", Body=source.read_bytes())
        client.execute("python", "-c", HOLD_THE_PROMOTION_LOCK).wait_for_log("It is taken.")
        finished(
            client.execute(*example.manual_commands()["chunkwise schedule"], *FAST, "--cron", "* * * * *")
        )
        wait_for_first_epoch(client.main, logger=client.main)  # The lock keeps the run from ending.
        client.machine.kill()
        for name in ("prefect-server", "prefect-worker"):
            cluster.replace_pod(name)
        wait_for(lambda: "Prefect cancels them" in " ".join(status()["waiting"]))
        wait_for(lambda: (found := status())["champion"] and not found["waiting"], 540, status)
