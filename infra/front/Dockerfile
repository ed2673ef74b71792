# From the repository's root: docker build -f infra/front/Dockerfile -t wadi-front .
FROM rust:1.95-bookworm AS build
WORKDIR /wadi
COPY . .
# A sleeping front pulls its image at every wake, so the program is stripped.
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo build --release --locked -p wadi-lambda-front

# glibc and the root certificates, with no shell. The front writes no file.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /wadi/target/release/wadi-lambda-front /usr/local/bin/
USER 65532:65532
ENV WADI_LISTENER_URL=tcp://0.0.0.0:9092
# Or glibc keeps large buffers that have been freed, and a flood takes the front past its memory budget.
ENV MALLOC_MMAP_THRESHOLD_=131072
EXPOSE 9092
ENTRYPOINT ["/usr/local/bin/wadi-lambda-front"]
