"""The packaging script and build.rs, with the real cargo, on a project that builds in seconds.

The project is laid out as spanbook is, but its binary only prints a number from a small library with DuckDB's name.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
LIBRARY = "libduckdb.dylib" if sys.platform == "darwin" else "libduckdb.so"

SMALL_PROJECT = {
    "Cargo.toml": """
        [package]
        name = "spanbook"
        description = "A stand-in"
        version.workspace = true
        edition = "2024"
        [dependencies]
        store.path = "store"
        [workspace.package]
        version = "0.1.0"
    """,
    "src/main.rs": 'fn main() { println!("{}", store::answer()); }',
    "store/Cargo.toml": """
        [package]
        name = "store"
        edition = "2024"
        links = "spanbook_duckdb"
    """,
    "store/build.rs": """
        fn main() {
            let folder = std::env::var("DUCKDB_LIB_DIR").unwrap();
            println!("cargo::rustc-link-search=native={folder}");
            println!("cargo::metadata=lib_dir={folder}");
        }
    """,
    "store/src/lib.rs": '#[link(name = "duckdb")] unsafe extern "C" { pub safe fn answer() -> i32; }',
}


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


@pytest.fixture
def library_folder(tmp_path: Path) -> Path:
    (folder := tmp_path / "duckdb").mkdir()
    (folder / "LICENSE").write_text("A licence")
    (source := folder / "answer.c").write_text("int answer(void) { return 42; }")
    name = f"-Wl,-install_name,@rpath/{LIBRARY}" if sys.platform == "darwin" else f"-Wl,-soname,{LIBRARY}"
    run("cc", "-shared", "-fPIC", name, "-o", folder / LIBRARY, source)
    return folder


@pytest.fixture(autouse=True)
def small_project(tmp_path: Path, library_folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Makes the project the current folder."""
    copied = {name: (PROJECT / name).read_text() for name in ["build.rs", "packaging/build.py", "LICENSE", "README.md"]}
    for name, text in (SMALL_PROJECT | copied).items():
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("DUCKDB_LIB_DIR", str(library_folder))
    for name in ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"]:
        monkeypatch.delenv(name, raising=False)
    run("cargo", "generate-lockfile", "--offline")


@pytest.mark.parametrize("target", ["target", "elsewhere"])
def test_packaging_leaves_the_ordinary_build_working(target: str, monkeypatch: pytest.MonkeyPatch) -> None:
    if target != "target":
        monkeypatch.setenv("CARGO_TARGET_DIR", os.path.abspath(target))
    binary = Path(target, "release/spanbook")
    run("cargo", "build", "--release")
    compiled = {path: path.stat().st_mtime_ns for path in Path(target).rglob("libstore-*.rlib")}
    assert len(compiled) == 1

    run(sys.executable, "packaging/build.py")
    assert run(binary) == "42\n"
    # Compiling spanbook's dependencies a second time would take minutes.
    assert {path: path.stat().st_mtime_ns for path in Path(target).rglob("libstore-*.rlib")} == compiled
    run("cargo", "build", "--release")
    assert run(binary) == "42\n"


def test_the_archive_and_the_wheel_need_nothing_from_the_build(tmp_path: Path, library_folder: Path) -> None:
    run("cargo", "build", "--release")
    archive, wheel = run(sys.executable, "packaging/build.py").splitlines()
    shutil.rmtree(library_folder)

    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path / "unpacked", filter="data")
    venv.create(tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "--no-index", wheel)
    [unpacked] = tmp_path.glob("unpacked/*/spanbook")
    for binary in [unpacked, tmp_path / "venv/bin/spanbook"]:
        assert run(binary) == "42\n"
        assert bytes(library_folder) not in binary.read_bytes()
