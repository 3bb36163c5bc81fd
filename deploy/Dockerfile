# From the project's root: docker build -f deploy/Dockerfile -t skein .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/skein /skein

FROM debian:bookworm-slim
# Authorities for S3, curl for health checks, and openssl for skein-certificates.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl openssl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 5532 --no-create-home skein \
    && install -d -o skein -m 700 /var/lib/skein /var/cache/skein /etc/skein
COPY --from=build /skein /usr/local/bin/skein
COPY deploy/certificates /usr/local/bin/skein-certificates

USER 5532
ENV SKEIN_DATA=/var/lib/skein SKEIN_DISK_CACHE_DIR=/var/cache/skein
VOLUME /var/lib/skein /var/cache/skein
EXPOSE 5532 5533
ENTRYPOINT ["skein"]
CMD ["serve", "--listen", "0.0.0.0:5532"]
