# Builds for the platform that it runs on or emulates: linux/amd64 or linux/arm64.

# Needs glibc 2.34 or later, which can resolve host names from inside a static binary.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
# The binary is static, so any base will do.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
# Naming a target keeps the flag away from procedural macros, which cannot be static.
ENV CARGO_BUILD_TARGET=host-tuple RUSTFLAGS="-C target-feature=+crt-static"

# The dependencies get a layer of their own, which a change to src/ leaves in the cache.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && touch src/lib.rs && cargo build --release --locked --lib

COPY src src
# Cargo goes by modification times, and COPY keeps those of the checkout.
RUN touch src/lib.rs && cargo build --release --locked && cp target/*/release/backstop /backstop
RUN mkdir -p /rootfs/tmp && chmod 1777 /rootfs/tmp

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /backstop /usr/local/bin/backstop
# Bodies past maxBufferedBytes go here. As a volume, it can be written under a read-only root.
COPY --from=build /rootfs /
VOLUME /tmp
ENV PATH=/usr/local/bin:/usr/bin:/bin
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 9871
ENTRYPOINT ["/usr/local/bin/backstop"]
CMD ["run"]
