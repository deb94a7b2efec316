"""Which runs use the local stack's cluster."""

import os

from chunkwise.flows.stack.address import Addresses, only_stack, running_stack


def test_a_stricter_umask_keeps_a_run_off_the_stacks_workers():
    before = os.umask(0o027)
    try:
        with only_stack() as publish:
            publish(Addresses("front", "ui", "api", "dashboard", "scheduler"))
            for mask, expected in ((0o027, True), (0o022, True), (0o077, False)):
                os.umask(mask)
                assert running_stack().suits_our_umask() == expected
    finally:
        os.umask(before)
