//! Finds the DuckDB library to link: `DUCKDB_LIB_DIR`, else a verified copy in the user's cache,
//! else the makers' build, fetched once. Compiling the engine would take an hour on a small machine.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use sha2::{Digest, Sha256};

const VERSION: &str = "2.0.0";
const PACKAGE_VERSION: &str = "2.0.0-r.1";

/// One of the makers' npm packages, which hold the library with JSON, Parquet and ICU built in.
struct Platform {
    name: &'static str,
    library: &'static str,
    library_sha256: &'static str,
}

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return;
    }
    match env::var_os("DUCKDB_LIB_DIR").map_or_else(cached_library, |folder| Ok(folder.into())) {
        Ok(folder) => {
            let folder = folder.display();
            println!("cargo::rustc-link-search=native={folder}");
            println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
            // A run path does not pass to dependent crates, so their build scripts read this.
            println!("cargo::metadata=lib_dir={folder}");
        }
        Err(error) => {
            println!("cargo::error=cannot get DuckDB {VERSION}: {error}");
            println!(
                "cargo::error=set DUCKDB_LIB_DIR to a folder that holds it, or use `--features bundled`"
            );
        }
    }
}

fn platform() -> Outcome<Platform> {
    let (os, arch) = (env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    let (name, library_sha256) = match (os.as_str(), arch.as_str()) {
        ("linux", "x86_64") => {
            ("linux-x64", "1f425596ada498cf1703d98768ba833d79254394c3581e5022b270ec7c2dee07")
        }
        ("linux", "aarch64") => {
            ("linux-arm64", "e81ab176315947cc2000328571cf372f07071bb472f6d54abf8e61c530be4624")
        }
        ("macos", "x86_64") => {
            ("darwin-x64", "7ca435043015f7d9a98333b5a9bd269216b253aa7d6a1dcd99d4aa281394bf14")
        }
        ("macos", "aarch64") => {
            ("darwin-arm64", "72b50268165284d321ec0263b39fafa9551379e72558e443d4b4f1eeb4f4042c")
        }
        _ => return Err(format!("there is no prebuilt library for {os} on {arch}").into()),
    };
    let library = if os == "macos" { "libduckdb.dylib" } else { "libduckdb.so" };
    Ok(Platform { name, library, library_sha256 })
}

fn cached_library() -> Outcome<PathBuf> {
    let platform = platform()?;
    let home_cache = || env::var_os("HOME").map(|home| Path::new(&home).join(".cache"));
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home_cache);
    let name = format!("spanbook/duckdb-{PACKAGE_VERSION}-{}", platform.name);
    let folder = match cache.map(|cache| cache.join(&name)) {
        Some(folder) if fs::create_dir_all(&folder).is_ok() => folder,
        _ => Path::new(&env::var("OUT_DIR")?).join(&name),
    };
    let library = folder.join(platform.library);
    if verify(&library, &platform).is_err() {
        // Unpacked apart and moved in, so that two builds at once never see half a file.
        let scratch = folder.join(format!("fetching-{}", std::process::id()));
        fs::create_dir_all(&scratch)?;
        let fetched = fetch(&platform, &scratch, &folder);
        fs::remove_dir_all(&scratch)?;
        fetched?;
    }
    println!("cargo::rerun-if-changed={}", library.display());
    Ok(folder)
}

fn fetch(platform: &Platform, scratch: &Path, folder: &Path) -> Outcome<()> {
    let package = format!("node-bindings-{}", platform.name);
    let archive = format!("duckdb-{package}-{PACKAGE_VERSION}.tgz");
    run(scratch, "npm", &["pack", "--silent", &format!("@duckdb/{package}@{PACKAGE_VERSION}")]).or_else(
        |without_npm| fetch_release(platform, scratch).map_err(|error| format!("{without_npm}; {error}")),
    )?;
    if scratch.join(&archive).exists() {
        run(scratch, "tar", &["xzf", &archive, "--strip-components=1"])?;
        verify(&scratch.join(platform.library), platform)?;
        fs::rename(scratch.join("LICENSE"), folder.join("LICENSE"))?;
    }
    Ok(fs::rename(scratch.join(platform.library), folder.join(platform.library))?)
}

/// DuckDB's own download, for machines without npm. It must be the very same library.
fn fetch_release(platform: &Platform, scratch: &Path) -> Outcome<()> {
    let asset = match platform.name {
        "linux-x64" => "linux-amd64",
        "linux-arm64" => "linux-arm64",
        _ => return Err("on macOS the library comes through npm".into()),
    };
    let url = format!("https://github.com/duckdb/duckdb/releases/download/v{VERSION}/libduckdb-{asset}.zip");
    run(scratch, "curl", &["--fail", "--silent", "--show-error", "--location", "--output", "lib.zip", &url])?;
    run(scratch, "unzip", &["-q", "lib.zip", platform.library])?;
    verify(&scratch.join(platform.library), platform)
}

fn verify(library: &Path, platform: &Platform) -> Outcome<()> {
    let digest = format!("{:x}", Sha256::digest(fs::read(library)?));
    if digest == platform.library_sha256 {
        return Ok(());
    }
    Err(format!("{} has SHA-256 {digest}, not {}", platform.library, platform.library_sha256).into())
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> Outcome<()> {
    let output = Command::new(program).args(arguments).current_dir(folder).output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).replace('\n', " ")).into())
}
