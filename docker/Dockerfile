# From the root of the repository: docker build -f docker/Dockerfile -t cql-throttle .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
# Naming the target keeps the flag from build scripts and macros, which cannot be static.
RUN RUSTFLAGS="-C target-feature=+crt-static" cargo install --target "$(rustc --print host-tuple)" \
    --locked --path . --root /out
RUN mkdir /out/home && cp /etc/ssl/certs/ca-certificates.crt /out

FROM scratch
COPY --from=build /out/bin/cql-throttle /usr/local/bin/cql-throttle
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
# The default state_dir is in here.
COPY --from=build --chown=65532:65532 /out/home /home/nonroot
USER 65532:65532
ENV HOME=/home/nonroot PATH=/usr/local/bin
EXPOSE 9043 9180
ENTRYPOINT ["cql-throttle"]
CMD ["run", "--config", "/etc/cql-throttle/proxy.toml"]
