"""The block in which a schedule keeps the target of `--notify`."""

from contextlib import suppress
from uuid import UUID

from prefect.blocks.notifications import CustomWebhookNotificationBlock, SlackWebhook

from chunkwise.flows.notifications import block_for, is_block_name
from chunkwise.pipeline.store.keys import digest_of


def stored_block(target: str, deployment: str) -> tuple[str, UUID]:
    """Return the block's TYPE/NAME and its id. Prefect encrypts blocks, but not parameters."""
    block = block_for(target)
    if is_block_name(target):
        return target, block._block_document_id
    name = _block_name(deployment)
    return f"{block.get_block_type_slug()}/{name}", block.save(name, overwrite=True)


def forget_blocks(deployment: str, but: object = None) -> None:
    for kind in (CustomWebhookNotificationBlock, SlackWebhook):
        if f"{kind.get_block_type_slug()}/{_block_name(deployment)}" != but:
            with suppress(ValueError):
                kind.delete(_block_name(deployment))


def _block_name(deployment: str) -> str:
    return f"chunkwise-{digest_of(deployment)[:12]}"
