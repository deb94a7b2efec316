"""Counts the bytes through the busiest process in a round, on 4 to 32 real Dask workers, with the state of
IMDB x 10 whole and in shards. It times nothing, so the workers may share two cores. It needs 16 GB."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from distributed import Client
from measuring import print_row
from round_model import Shape
from rounds import large_reviews, reports_of, touched_curve

from chunkwise.pipeline.cluster.connection import Cluster, start_local_cluster
from chunkwise.pipeline.cluster.login import dask_security
from chunkwise.pipeline.cluster.settings import ClusterSettings
from chunkwise.pipeline.core.environment import temporary_folder

WORKERS = (4, 8, 16, 32)
ROWS = 1000


def sent_by(dask_worker: Any) -> list[tuple[str, int]]:
    """Return what Dask wrote to each peer since the last call, which checks the records' count."""
    sent = [(each["who"], each["compressed"]) for each in dask_worker.transfer_outgoing_log]
    dask_worker.transfer_outgoing_log.clear()
    return sent


def written_bytes(client: Client) -> tuple[int, int]:
    """Return the bytes through the busiest worker, and those of the results that the client was sent."""
    sent, traffic, to_client = client.run(sent_by), Counter[str](), 0
    for sender, transfers in sent.items():
        for receiver, size in transfers:
            traffic[sender] += size
            if receiver in sent:
                traffic[receiver] += size
            else:
                to_client += size
    return max(traffic.values()), to_client


@contextmanager
def scheduler_with(workers: int) -> Iterator[str]:
    with temporary_folder() as scratch:
        service = start_local_cluster(workers, scratch, scratch / "log")
        try:
            yield service.wait_until_ready()["scheduler"]
        finally:
            service.stop()


def main() -> None:
    with large_reviews(__doc__) as (_, store, setup, blocks):
        touched, features = touched_curve(setup, blocks), setup.learner.features
        print(f"{features:,} features, of which a local step touches {touched(ROWS):,.0f}. MB in a round:")
        print_row("Workers", "Shards", "Model", "Round records", "Sockets", "To the client", is_header=True)
        for workers in WORKERS:
            with (
                scheduler_with(workers) as address,
                Client(address, security=dask_security()) as client,
                closing(
                    Cluster(ClusterSettings(scheduler=address), store, stacks_scheduler=address)
                ) as cluster,
            ):
                for shards in (workers, 1):
                    shape = Shape(touched, features, ROWS, workers, workers, shards)
                    reports = reports_of(cluster, setup, blocks, shape)
                    traffic = sum((each.traffic for own in reports for each in own), Counter[str]())
                    assert len(traffic) == workers
                    counts = [each / len(reports) for each in (max(traffic.values()), *written_bytes(client))]
                    print_row(
                        workers, shards, *(f"{each / 1e6:.2f}" for each in (shape.busiest_bytes, *counts))
                    )


if __name__ == "__main__":
    main()
