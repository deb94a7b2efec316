# Deployments for `prefect deploy --all`. `chunkwise up` makes the same ones, without schedules.
# To schedule your own source, use `chunkwise schedule`, or copy an entry; see docs/unattended.md.
name: chunkwise

# The worker runs the installed package, so there is no code to fetch.
pull: []

deployments:
  - name: nightly
    description: Retrains every night. As shipped it trains on the demo source, which downloads nothing.
    entrypoint: chunkwise.flows.train.train
    work_pool:
      name: chunkwise
    parameters:
      source: demo
      effort: fast
      vectors: corpus
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    # Nights missed while the worker was down all start at once. One gets the slot; the rest are cancelled.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW

  - name: on-demand
    description: Trains on the source that you give, which must be a URL, a name or an absolute path.
    entrypoint: chunkwise.flows.train.train
    work_pool:
      name: chunkwise
    # Each request may be for other data, so they queue.
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE

  - name: batch
    description: Labels every row of a source with a model, and writes a CSV, JSON Lines or Parquet file.
    entrypoint: chunkwise.flows.score.score
    work_pool:
      name: chunkwise
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE

  - name: traffic
    description: Compares unlabelled rows with those that a model was made from, and fails if they have drifted.
    entrypoint: chunkwise.flows.drift.drift
    work_pool:
      name: chunkwise
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
