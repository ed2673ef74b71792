"""The files that ship beside the code."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import pytest

from support.cli import Cli
from support.starting import ANY_PORT
from wadi_local import ROOT, install


def test_the_example_env_starts_a_broker(launch, tmp_path):
    shutil.copy(ROOT / "example.env", tmp_path / ".env")

    process = launch("wadi", *ANY_PORT)

    assert Cli(f"127.0.0.1:{process.wait_for_port()}").json("topic", "list") == []
    assert "no effect" not in process.output and (tmp_path / "wadi.db").exists()


def test_the_samples_name_only_real_settings_and_files():
    usage = Cli("")("broker", "--help") + Cli("")("cat", "--help")
    texts = {name: (ROOT / name).read_text() for name in ("example.env", "compose.yaml", "Dockerfile")}

    for name, text in texts.items():
        assert set(re.findall(r"WADI_\w+", text)) <= set(re.findall(r"WADI_\w+", usage)), name
    mounted = re.findall(r"- \./([^:]+):", texts["compose.yaml"])
    assert mounted and all((ROOT / path).exists() for path in mounted)


def test_an_image_is_built_from_every_member_of_the_workspace():
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    kept = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)

    assert {member.removesuffix("/*") for member in members} <= set(kept)


def test_a_release_has_the_commands_and_a_runnable_zip_of_each_function(tmp_path):
    built = tmp_path / "built"
    built.mkdir()
    programs = [path.name for path in install.binary("wadi").parent.glob("wadi*") if not path.suffix]
    for name in programs:
        (built / name).write_text(name)
        (built / name).chmod(0o755)

    subprocess.run([sys.executable, ROOT / "infra/release/package", "T", tmp_path, "--built", built], check=True)

    with tarfile.open(tmp_path / "wadi-T.tar.gz") as archive:
        assert {"wadi/wadi", "wadi/wadi-lambda-front", "wadi/LICENSE"} <= set(archive.getnames())
    for name in (name for name in programs if name.endswith("-function")):
        with zipfile.ZipFile(tmp_path / f"{name}-T.zip") as bundle:
            assert bundle.read("bootstrap").decode() == name
            assert bundle.getinfo("bootstrap").external_attr >> 16 & 0o111


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("source", [("--path", f"{ROOT}/infra/cli"), ("--git", f"file://{ROOT}", "wadi")])
def test_cargo_installs_a_wadi_that_runs_from_any_folder(source, tmp_path):
    # The dev profile and one target folder, so that the dependencies are built once and quickly.
    install_into = ["--debug", "--root", tmp_path, "--target-dir", ROOT / "target/install"]
    subprocess.run(["cargo", "install", "--locked", *source, *install_into], check=True)

    assert os.listdir(tmp_path / "bin") == ["wadi"]
    subprocess.run([tmp_path / "bin/wadi", "storage", "init"], cwd=tmp_path, env={}, check=True)
    assert (tmp_path / "wadi.db").exists()
