"""Which runs use the local stack's cluster."""

import os

from chunkwise.flows.stack_address import only_stack, stacks_scheduler


def test_a_stricter_umask_keeps_a_run_off_the_stacks_workers():
    before = os.umask(0o027)
    try:
        with only_stack() as publish:
            publish({"scheduler": "tcp://127.0.0.1:1"})
            for mask, expected in ((0o027, "tcp://127.0.0.1:1"), (0o022, "tcp://127.0.0.1:1"), (0o077, None)):
                os.umask(mask)
                assert stacks_scheduler() == expected
    finally:
        os.umask(before)
