"""Builds one wheel with both the module and kfd-watch, which maturin cannot do in one step.

The tool has to be a real program, because `kfd-watch run` executes itself.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import maturin

PROJECT = Path(__file__).resolve().parent.parent
DATA = PROJECT / "wheel-data"
TOOL = "kfd-watch-in-wheel"
PORTABLE = ["--zig", "--compatibility", "manylinux_2_28", "--locked"]


class UnsupportedOperation(Exception):
    """Tells a build frontend to go straight to the wheel."""


def build_sdist(sdist_directory: str, config_settings: Mapping[str, str] | None = None) -> str:
    raise UnsupportedOperation("kfd-events builds only from a whole checkout: use `pip wheel`")


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if not shutil.which("cargo"):
        raise SystemExit("building kfd-events needs Rust: install it, or use a built wheel")
    chosen = maturin.get_maturin_pep517_args(config_settings)
    has_profile = any(word.startswith("--profile") for word in chosen)
    options = [*PORTABLE, *([] if has_profile else ["--profile", "release"]), *chosen]
    try:
        _build_tool(options, DATA / "scripts" / "kfd-watch")
        return str(maturin.build_wheel(wheel_directory, {"maturin.build-args": options}))
    finally:
        shutil.rmtree(DATA, ignore_errors=True)


def _build_tool(options: list[str], destination: Path) -> None:
    """Goes through a wheel of its own, so that maturin checks the tool's symbols too."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        command = ["maturin", "build", "--bindings", "bin", "--out", folder, *options]
        # The tool does not use Python, so the build must not ask for libpython.
        variables = {**os.environ, "PYO3_BUILD_EXTENSION_MODULE": "1"}
        subprocess.run(command, cwd=PROJECT, env=variables, check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            name = next(name for name in wheel.namelist() if name.endswith(f"/scripts/{TOOL}"))
            destination.write_bytes(wheel.read(name))
    destination.chmod(0o755)
