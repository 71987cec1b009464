# From the top of the checkout:
#   docker build --file deploy/Dockerfile --tag kiln:0.1.0 .

# Any x86-64 Debian or Ubuntu, or another glibc system that has bash and curl. Its glibc is shipped.
ARG BUILDER_IMAGE=debian:12-slim
# Kiln needs nothing of it. Name one with a shell for debugging.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILDER_IMAGE} AS build
RUN command -v curl || { apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl; }
WORKDIR /src
# The toolchain has a layer of its own, which outlasts changes to the source.
ARG MICROMAMBA_MIRROR
COPY dev environment.yml environment-rust.yml ./
RUN ./dev run true
COPY . .
RUN ./dev run cmake --preset release -DKILN_BUILD_TESTS=OFF && ./dev package --image-root /image

FROM ${RUNTIME_IMAGE}
COPY --from=build /image/ /
LABEL org.opencontainers.image.title=Kiln \
      org.opencontainers.image.description="A CPU inference server" \
      org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/opt/kiln/bin:/usr/local/bin:/usr/bin:/bin \
    KILN_MODELS=/opt/kiln/models \
    KILN_ADDRESS=0.0.0.0:9000 \
    KILN_METRICS_ADDRESS=0.0.0.0:9464 \
    HF_HOME=/cache
# So that --model-id can download where the root is read-only.
VOLUME /cache
USER 65532:65532
EXPOSE 9000 9464
ENTRYPOINT ["/opt/kiln/bin/kiln-server"]
