"""What a Prefect server has on record, read through its REST API."""

import httpx


class PrefectRecord:
    def __init__(self, api):
        self.api = api

    def get(self, path, **query):
        return httpx.get(f"{self.api}/{path}", params=query, timeout=60).raise_for_status().json()

    def post(self, path, **body):
        return httpx.post(f"{self.api}/{path}", json=body, timeout=60).raise_for_status().json()

    def latest_run(self):
        started = {"start_time": {"is_null_": False}}
        return self.post("flow_runs/filter", flow_runs=started, sort="START_TIME_DESC", limit=1)[0]

    def runs_of(self, deployment):
        runs = self.post("flow_runs/filter", deployments={"name": {"any_": [deployment]}})
        return sorted(runs, key=lambda run: run["expected_start_time"])

    def task_runs(self, flow_run):
        """By the step's name."""
        found = self.post("task_runs/filter", flow_runs={"id": {"any_": [flow_run["id"]]}})
        return {each["name"].partition("-")[0]: each for each in found}

    def logs(self, flow_run):
        found = self.post("logs/filter", logs={"flow_run_id": {"any_": [flow_run["id"]]}})
        return "\n".join(entry["message"] for entry in found)
