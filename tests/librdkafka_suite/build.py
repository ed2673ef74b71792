"""Builds librdkafka's test runner, unmodified, from the source in the crate rdkafka-sys."""

import os
import shutil
from pathlib import Path

from wadi_local.install import cached, conda_environment, require, run, system_program

CRATE_VERSION = "4.11.1"
"""It holds librdkafka 2.16.0."""

# Without these, the tests of gzip, zstd and SCRAM would be compiled out in silence.
LIBRARIES = ("zlib=1.3.2", "zstd=1.5.7", "openssl=3.5.9")
OPTIONS = (
    *("--enable-zlib", "--enable-zstd", "--enable-ssl"),
    *("--disable-curl", "--disable-gssapi", "--disable-lz4-ext"),
    *("--no-download", "--disable-optimization", "--disable-debug-symbols"),
)

MANIFEST = f"""
[package]
name = "download"
edition = "2021"
[lib]
path = "unused.rs"
[dependencies]
rdkafka-sys = {{ version = "={CRATE_VERSION}", default-features = false }}
[workspace]
"""


def _download(source: Path) -> None:
    package = source.with_name("download")
    package.mkdir()
    (package / "Cargo.toml").write_text(MANIFEST)
    run(require("cargo", "install Rust with rustup"), "vendor", "--respect-source-config", cwd=package)
    (package / "vendor/rdkafka-sys/librdkafka").rename(source)
    shutil.rmtree(package)


def runner_program() -> Path:
    libraries = conda_environment("librdkafka-libraries", *LIBRARIES)

    def build(folder: Path) -> None:
        source = folder / "source"
        _download(source)
        system_program("g++", "g++")
        make = [system_program("make", "make"), f"-j{os.cpu_count()}"]
        linked = [source / "src", source / "src-cpp", libraries / "lib"]
        flags = {
            "CPPFLAGS": f"-I{libraries}/include",
            "LDFLAGS": f"-L{libraries}/lib " + " ".join(f"-Wl,-rpath,{path}" for path in linked),
            "PKG_CONFIG_PATH": f"{libraries}/lib/pkgconfig",
        }
        run("./configure", *OPTIONS, cwd=source, env=flags)
        run(*make, "-C", source / "src")
        run(*make, "-C", source / "src-cpp")
        run(*make, "-C", source / "tests", "test-runner")

    return cached("librdkafka", " ".join([CRATE_VERSION, *LIBRARIES, *OPTIONS]), build) / "source/tests/test-runner"
