"""Input past a stated limit is refused cheaply. The cap is on processor time, so waiting does not count."""

import resource

import pytest
from support.forms import summary, write
from support.limits import LIMITS
from support.processes import Program


def within_five_seconds_and_a_gigabyte():
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))


@pytest.mark.parametrize("name", LIMITS)
def test_input_past_a_limit_is_refused(name):
    make, message, flags = LIMITS[name]
    write(name, make(1.1))
    capped = {"preexec_fn": within_five_seconds_and_a_gigabyte, "OPENBLAS_NUM_THREADS": 1}
    with Program("chunkwise", "check", name, *flags, **capped) as check:
        assert check.process.wait(240) == 2, check.stderr
        assert message in check.stderr


@pytest.mark.soak
@pytest.mark.parametrize("name", LIMITS)
def test_input_just_within_a_limit_is_read(name):
    make, _, flags = LIMITS[name]
    assert summary(name, make(0.96), multi_label=bool(flags) or None)["rows"]
