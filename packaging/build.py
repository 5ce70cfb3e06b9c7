#!/usr/bin/env python3
"""Build a release archive and a Python wheel for this machine's platform.

Both hold the binary, DuckDB's library and the two licences, and run from any folder.
"""

import argparse
import base64
import hashlib
import json
import os
import platform
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
MANIFEST = tomllib.loads((PROJECT / "Cargo.toml").read_text())
VERSION = MANIFEST["workspace"]["package"]["version"]


@dataclass
class Build:
    binary: Path
    library: Path

    def licences(self) -> dict[str, Path]:
        return {"LICENSE": PROJECT / "LICENSE", "LICENSE-duckdb": self.library.with_name("LICENSE")}


def cargo(*arguments: str, **variables: str) -> bytes:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=PROJECT, env=os.environ | variables)


def build() -> Build:
    """A relocatable binary runs only beside DuckDB's library, so it must not replace the ordinary build's binary.

    It goes to a folder of its own, while the compiled dependencies are shared with the ordinary build.
    """
    metadata = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))
    output = cargo(
        "build",
        "--release",
        "--message-format=json-render-diagnostics",
        f"--target-dir={metadata['target_directory']}/relocatable",
        CARGO_BUILD_BUILD_DIR=metadata["build_directory"],
        SPANBOOK_RELOCATABLE="1",
    )
    messages = [json.loads(line) for line in output.splitlines()]
    folders = (Path(path.removeprefix("native=")) for message in messages for path in message.get("linked_paths", []))
    built = Build(
        binary=next(Path(message["executable"]) for message in messages if message.get("executable")),
        library=next(library for folder in folders for library in folder.glob("libduckdb.[sd]*")),
    )
    if not (licence := built.licences()["LICENSE-duckdb"]).exists():
        sys.exit(f"DuckDB's licence must ship with its library: put it at {licence}")
    return built


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def write_archive(built: Build, out: Path) -> Path:
    name = f"spanbook-{VERSION}-{platform.system().lower()}-{platform.machine()}"
    files = {"spanbook": built.binary, built.library.name: built.library, "README.md": PROJECT / "README.md"}
    with tarfile.open(path := out / f"{name}.tar.gz", "w:gz", compresslevel=6, dereference=True) as archive:
        for inner, source in (files | built.licences()).items():
            archive.add(source, f"{name}/{inner}", filter=without_owner)
    return path


def wheel_platform() -> str:
    """The oldest system that the build surely runs on: the one that made it."""
    if sys.platform == "darwin":
        return f"macosx_{platform.mac_ver()[0].split('.')[0]}_0_{platform.machine()}"
    return f"manylinux_{platform.libc_ver()[1].replace('.', '_')}_{platform.machine()}"


def write_wheel(built: Build, out: Path) -> Path:
    """The binary is installed as a script itself, so that no Python process stands in front of it."""
    name, tag = f"spanbook-{VERSION}", f"py3-none-{wheel_platform()}"
    metadata = [
        "Metadata-Version: 2.4",
        "Name: spanbook",
        f"Version: {VERSION}",
        f"Summary: {MANIFEST['package']['description']}",
        "License-Expression: Apache-2.0 AND MIT",
        *(f"License-File: {licence}" for licence in built.licences()),
        "Description-Content-Type: text/markdown",
        "",
        (PROJECT / "README.md").read_text(),
    ]
    files = {
        f"{name}.data/scripts/spanbook": built.binary.read_bytes(),
        f"{name}.data/data/lib/spanbook/{built.library.name}": built.library.read_bytes(),
        **{f"{name}.dist-info/licenses/{inner}": path.read_bytes() for inner, path in built.licences().items()},
        f"{name}.dist-info/METADATA": "\n".join(metadata).encode(),
        f"{name}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = f"{name}.dist-info/RECORD"
    files[record] = "".join([*(record_line(*file) for file in files.items()), f"{record},,\n"]).encode()
    with zipfile.ZipFile(path := out / f"{name}-{tag}.whl", "w") as wheel:
        for inner, content in files.items():
            entry = zipfile.ZipInfo(inner)
            entry.external_attr = (0o100755 if "/scripts/" in inner else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=PROJECT / "target/dist")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    built = build()
    print(write_archive(built, out))
    print(write_wheel(built, out))


if __name__ == "__main__":
    main()
