# Build from the repository's root: docker build -f deploy/Dockerfile -t acpq .
# For workers, add: --target agent --build-arg AGENT=claude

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

FROM python:3.11-slim-bookworm AS base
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

FROM node:22-bookworm-slim AS node

FROM base AS agent
USER root
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
COPY deploy/install_agent.py /opt/install_agent.py
ARG AGENT=codex
RUN python /opt/install_agent.py "$AGENT" /opt/agent && rm -rf /root/.npm
ENV PATH=$PATH:/opt/agent/node_modules/.bin
ARG UID=10001
USER $UID

# The last stage is what a build without --target gives.
FROM base
