"""A database's password on its way through a flow and a schedule."""

from support.data import tickets
from support.postgres import PASSWORD, running_postgres
from support.processes import wait_for

from chunkwise.cli.main import main


def test_it_is_recorded_nowhere_and_a_schedule_takes_it_from_a_secret(prefect, train_command, home, capsys):
    from prefect.blocks.system import Secret

    Secret(value={"CHUNKWISE_DATABASE_PASSWORD": PASSWORD}).save("shop")
    with running_postgres() as postgres:
        postgres.fill("tickets", tickets(300))
        result = train_command(postgres.url_with(), "--table", "tickets")
        flow_run = prefect.latest_run()
        again = train_command(postgres.url, "--table", "tickets", "--secret", "shop")
    assert (result["name"], result["outcome"], again["outcome"]) == ("tickets", "promoted", "unchanged")
    wait_for(lambda: "Copied 300 rows" in prefect.logs(flow_run))
    assert "hush" not in f"{result} {flow_run} {prefect.task_runs(flow_run)} {prefect.logs(flow_run)}"
    assert not [path for path in home.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]

    assert main(["schedule", postgres.url_with(), "--table", "tickets"]) == 2
    assert main(["schedule", postgres.url, "--table", "tickets", "--secret", "shop"]) == 0
    assert "hush" not in "".join(capsys.readouterr())
    stored = prefect.get("deployments/name/chunkwise-train/retrain-tickets")["parameters"]
    assert stored == {"source": postgres.url, "table": "tickets", "secret": "shop"}
    assert main(["unschedule", "tickets"]) == 0
