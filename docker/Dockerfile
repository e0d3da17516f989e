# From the root of the repository: docker build -f docker/Dockerfile -t cql-throttle .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/cql-throttle /usr/local/bin/cql-throttle
USER 65532:65532
ENV HOME=/home/nonroot
EXPOSE 9043 9180
ENTRYPOINT ["cql-throttle"]
CMD ["run", "--config", "/etc/cql-throttle/proxy.toml"]
