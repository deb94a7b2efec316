"""What a Prefect server has on record, read through its REST API."""

import time

import httpx

from support.processes import wait_for

AUTH_STRING = "tests:shared"  # of the server that the tests share


class PrefectRecord:
    def __init__(self, api, auth_string=AUTH_STRING):
        self.api, self._auth = api, tuple(auth_string.split(":", 1))

    @classmethod
    def of_the_stack(cls):
        from chunkwise.flows.stack.address import running_stack

        stack = running_stack()
        return cls(stack.addresses.prefect_api, stack.auth_string)

    def request(self, method, path, **options):
        """The server answers 503 while SQLite is locked. Prefect's own client asks again too."""
        for _ in range(10):
            answer = httpx.request(method, f"{self.api}/{path}", auth=self._auth, timeout=60, **options)
            if answer.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
            time.sleep(0.5)
        return answer.raise_for_status()

    def get(self, path, **query):
        return self.request("GET", path, params=query).json()

    def post(self, path, **body):
        return self.request("POST", path, json=body).json()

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

    def start_run(self, deployment, flow="train", **body):
        found = self.get(f"deployments/name/chunkwise-{flow}/{deployment}")
        return self.post(f"deployments/{found['id']}/create_flow_run", **body)

    def ended(self, flow_run):
        """Wait for the run's final state."""

        def final_state():
            state = self.get(f"flow_runs/{flow_run['id']}")["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        return wait_for(final_state, what=lambda: self.logs(flow_run))
