FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner nobody /data
COPY --from=build /installed/bin/tabella /usr/local/bin/
USER nobody
VOLUME /data
EXPOSE 8086
# This address needs `--token-file` or `--insecure`.
ENV TABELLA_DATA=/data TABELLA_LISTEN=0.0.0.0:8086
ENTRYPOINT ["tabella"]
CMD ["serve"]
