"""Faults at random moments of real runs. docs/soak.md gives the method and the figures."""

import os
import random
import sys
import time

import pytest
from support.soak import figures
from support.soak.case import run_case
from support.soak.forks import can_mount
from support.soak.kinds import KINDS
from support.soak.site import Site

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")

SEED = os.environ.get("CHUNKWISE_SOAK_SEED", "0")
IN_EVERY_TEST_RUN = ("worker-11",)  # It needs no further server.


def cases():
    """The kinds take turns, so that a soak that is cut short has seen them all."""
    places = [(n / kind.cases, name, n) for name, kind in KINDS.items() for n in range(kind.cases)]
    for _, name, number in sorted(places):
        case = f"{name}-{number:02}"
        yield pytest.param(name, case, id=case, marks=() if case in IN_EVERY_TEST_RUN else pytest.mark.soak)


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared_prefect_api, empty_prefect_folder, empty_registry):
    with Site(
        tmp_path_factory.mktemp("site"), shared_prefect_api, empty_prefect_folder, empty_registry
    ) as site:
        yield site


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("kind", "case"), list(cases()))
def test_a_fault_ends_in_the_same_weights_or_a_clear_error(site, kind, case):
    if kind == "disk" and not can_mount():
        pytest.skip("this system allows no user namespace, so there is no small disk to fill")
    record, began = {"kind": kind, "seed": SEED, "outcome": figures.FAILED}, time.monotonic()
    try:
        record["outcome"] = run_case(site, KINDS[kind](random.Random(f"{SEED} {case}")), record)
    except Exception as error:
        record["failure"] = f"{type(error).__name__}: {error}"
        raise
    finally:
        figures.save(case, record | {"seconds": round(time.monotonic() - began, 1)})
