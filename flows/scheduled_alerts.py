"""What `--notify` keeps in Prefect for a schedule."""

from contextlib import suppress
from uuid import UUID

from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock, SlackWebhook
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger

from chunkwise.flows.notifications import FAILED, block_for, is_block_name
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


def notify_of_crashes(deployment: str, deployment_id: UUID, model: str, block: UUID | None) -> None:
    """A killed run cannot report itself, so the server does. Without a block, it stops doing so."""
    name, subject = f"Report crashes of {deployment}", f"chunkwise: {model} {FAILED}"
    with get_client(sync_client=True) as client:
        for earlier in client.read_automations_by_name(name):
            client.delete_automation(earlier.id)
        if block:
            trigger = EventTrigger.model_validate(
                {
                    "expect": ["prefect.flow-run.Crashed"],
                    "match_related": {"prefect.resource.id": f"prefect.deployment.{deployment_id}"},
                }
            )
            body = f"{subject}\nThe run crashed. {{{{ flow_run.state.message }}}}"
            action = SendNotification(block_document_id=block, subject=subject, body=body)
            client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[action]))


def _block_name(deployment: str) -> str:
    return f"chunkwise-{digest_of(deployment)[:12]}"
