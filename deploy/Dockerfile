# One image for the operator and for the pods that it makes. From the repository's root:
#   docker build -f deploy/Dockerfile -t tensmith:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p tensmith-serve -p tensmith-operator

FROM debian:bookworm-slim
# A pod downloads its model with curl.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /cache
COPY --from=build /source/target/release/tensmith-serve /source/target/release/tensmith-operator /usr/local/bin/
USER 65532:65532
ENV XDG_CACHE_HOME=/cache
EXPOSE 8000 8001
ENTRYPOINT ["tensmith-serve"]
CMD ["/models", "--http=0.0.0.0:8000", "--grpc=0.0.0.0:8001"]
