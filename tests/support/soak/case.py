"""One case: a run, a fault at a random moment, and the checks."""

import re
import signal
import time
from contextlib import suppress
from dataclasses import asdict

from support.soak.figures import SAME_AFTER_RERUN, SAME_AT_ONCE
from support.soak.site import HANG_SECONDS, STEPS, Setup

_STEP_WEIGHTS = (1, 1, 2, 4, 1, 3, 1)  # Training and registering have the most states to be caught in.


def run_case(site, fault, record):
    """Check the case, and note in `record` what happened."""
    reference, _ = site.undisturbed(Setup())
    result, seconds = site.undisturbed(fault.setup)
    assert result["weights_sha256"] == reference["weights_sha256"]
    expected = [reference["weights_sha256"]]
    if fault.twin_flags is not None:
        expected.append(site.undisturbed(Setup(), *fault.twin_flags)[0]["weights_sha256"])
    [step] = fault.random.choices(STEPS, _STEP_WEIGHTS)
    delay = fault.random.random() * seconds[step]
    record |= {"setup": asdict(fault.setup), "details": fault.details}
    for _ in range(5):
        with site.bench(fault.setup, **fault.environment) as bench:
            run = bench.train(*fault.flags)
            try:
                if _reach_moment(fault, bench, run, step, delay):
                    record["step"] = run.step
                    return _strike_and_check(fault, bench, run, expected, record)
                run.finish()
            finally:
                record["logs"] = [each.stderr for each in bench.runs]
        delay /= 4  # The run ended before its fault, which does not count.
    raise AssertionError("the fault never struck a live run")


def _reach_moment(fault, bench, run, step, delay):
    """Stop the client `delay` seconds into the step, or at its end. Return False if the run is over."""
    run.wait_for_step(step)
    time.sleep(delay) if step == STEPS[-1] else run.wait_for_step(STEPS[STEPS.index(step) + 1], delay)
    while run.stop():
        if fault.is_possible(bench, run):
            return True
        run.resume()
        time.sleep(0.1)
    return False


def _strike_and_check(fault, bench, run, expected, record):
    earlier = bench.site.earlier(fault.setup)
    fault.strike(bench, run)
    try:
        run.resume()
        fault.follow(bench, run)
        began = time.monotonic()
        for each in bench.runs:
            with suppress(AssertionError):
                each.process.wait(HANG_SECONDS)
            assert not each.is_alive(), f"it hangs in the step {each.step}:\n{each.stderr}"
            each.assert_nothing_is_left()
        record["seconds_to_end"] = round(time.monotonic() - began, 1)
    finally:
        fault.mend(bench)

    finished = list(bench.runs)
    if status := run.process.returncode:
        if fault.kills_client:
            assert status == -signal.SIGKILL
        else:
            record["error"] = _clear_error(run, fault.cause)
        _check_registry(bench.registry(), earlier, expected)
        finished = [bench.train()]
    assert [each.result()["weights_sha256"] for each in finished] == expected, "the weights differ"
    finished[0].assert_nothing_is_left()

    found = bench.registry()
    _check_registry(found, earlier, expected)
    assert set(found["weights"]) >= set(expected), "a version is lost"
    assert None not in found["outcomes"], "a registration is unfinished"
    if not fault.setup.mlflow_server:
        stored_rows = list(bench.home.glob("mlflow/artifacts/*/*/artifacts/reference.safetensors"))
        assert len(stored_rows) == len(found["weights"]), "rows without a version are left"
    promoted = [number for number, outcome in enumerate(found["outcomes"], 1) if outcome == "promoted"]
    assert found["history"] == promoted
    assert found["champion"] == promoted[-1] > earlier["champion"]
    for result in (each.result() for each in finished):
        assert found["weights"][result["version"] - 1] == result["weights_sha256"]
    return SAME_AFTER_RERUN if status else SAME_AT_ONCE


def _clear_error(run, cause):
    assert cause and run.process.returncode in (1, 2), f"status {run.process.returncode}:\n{run.stderr}"
    assert "Traceback" not in run.stderr, run.stderr
    message = run.stderr.splitlines()[-1]
    assert message.startswith("Error: "), run.stderr
    assert not re.match(r"Error: \w+(Error|Exception|Timeout)\b", message), f"a library's words: {message}"
    assert cause in message, f"it does not name the cause: {message}"
    return message


def _check_registry(found, earlier, expected):
    count = len(earlier["weights"])
    assert found["weights"][:count] == earlier["weights"], "an earlier version is lost"
    assert found["outcomes"][:count] == earlier["outcomes"]
    added = found["weights"][count:]
    assert len(added) == len(set(added)), "a version is there twice"
    assert set(added) <= set(expected), "a version has other weights"
    assert found["champion"] >= earlier["champion"]
