# One image for the Dask scheduler and workers, the Prefect worker, and Prefect's and MLflow's servers.
# Build it in the checkout: docker build --file deploy/Dockerfile --tag chunkwise .
FROM python:3.11-slim

# LightGBM needs OpenMP, which the slim image lacks.
RUN dpkg --status libgomp1 >/dev/null 2>&1 \
    || (apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists)

# Add `neural` for networks and fine-tuning. PyTorch makes the image several GB larger.
ARG EXTRAS=postgres,s3,ui
ENV PATH=/srv/venv/bin:$PATH
WORKDIR /srv/source

# The libraries come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt ./
RUN python -m venv /srv/venv \
    && /srv/venv/bin/pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --python /srv/venv --no-cache --compile-bytecode --only-binary :all: \
        --constraint constraints.txt --requirements pyproject.toml --extra "$EXTRAS"

COPY . ./
RUN pip install --no-cache-dir --no-deps .

# A first run shows that the image works, and compiles the kernels for texts.
RUN export HOME="$(mktemp -d)" NUMBA_CACHE_DIR=/srv/kernels \
    && chunkwise train demo --effort fast --vectors corpus --workers 1 \
    && chmod -R a+rX /srv/kernels /srv/source \
    && rm -r "$HOME"

# Everything that a container writes goes to /tmp, so the rest can be read-only.
ENV HOME=/tmp/home NUMBA_CACHE_DIR=/tmp/kernels PYTHONUNBUFFERED=1
ENV DO_NOT_TRACK=1 MLFLOW_DISABLE_TELEMETRY=true PREFECT_SERVER_ANALYTICS_ENABLED=false
WORKDIR /tmp
USER 65534:65534
ENTRYPOINT ["sh", "/srv/source/deploy/entrypoint.sh"]
CMD ["chunkwise", "--help"]
