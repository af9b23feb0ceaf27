# Build from the repository's root: docker build -f deploy/Dockerfile -t acpq .

FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY acpq acpq
COPY broker_config broker_config
COPY cli cli
COPY coordinator coordinator
COPY worker worker
RUN python -m venv /opt/acpq
RUN /opt/acpq/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
# A cluster file that is mounted from the host can be read only with its owner's id.
ARG UID=10001
RUN useradd --create-home --uid "$UID" acpq
COPY --from=build /opt/acpq /opt/acpq
ENV PATH=/opt/acpq/bin:$PATH
USER $UID
WORKDIR /home/acpq
# tini reaps the orphans that agents leave, and passes SIGTERM on, which drains a worker.
ENTRYPOINT ["tini", "--", "acpq"]
CMD ["worker"]
