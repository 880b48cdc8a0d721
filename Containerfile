# Builds the image from source:
#
#   docker build --file Containerfile --tag roadstead .
#
# `make image` packs the same files with no container engine.

FROM docker.io/library/node:22-bookworm-slim AS pages
WORKDIR /web
COPY web/package.json web/package-lock.json web/.npmrc ./
RUN npm ci --no-audit --no-fund
COPY web/ ./
RUN npm run build

FROM docker.io/library/rust:1.95-bookworm AS binary
WORKDIR /source
COPY . .
COPY --from=pages /web/dist /pages
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    ROADSTEAD_EMBED_PAGES=/pages cargo build --locked --release --bin roadstead \
    && scripts/rootfs.sh target/release/roadstead /rootfs

# scripts/image.sh says the same.
FROM scratch
COPY --from=binary /rootfs/ /
LABEL org.opencontainers.image.title="Roadstead" \
      org.opencontainers.image.description="Shares a fleet of Kubernetes clusters among batch jobs, pods, classes and maintenance" \
      org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
ENV PATH=/usr/local/bin
WORKDIR /
ENTRYPOINT ["/usr/local/bin/roadstead"]
