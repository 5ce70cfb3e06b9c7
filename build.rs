//! Tells the loader where the DuckDB library lies.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SPANBOOK_RELOCATABLE");
    let Ok(found_in) = env::var("DEP_SPANBOOK_DUCKDB_LIB_DIR") else { return };
    let is_macos = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos");
    let beside = if is_macos { "@loader_path" } else { "$ORIGIN" };
    // Beside the binary in a release archive, and under lib/ in a wheel.
    let mut folders = vec![beside.to_owned(), format!("{beside}/../lib/spanbook")];
    // A package must name no folder of the machine that built it.
    if env::var_os("SPANBOOK_RELOCATABLE").is_none() {
        folders.push(found_in);
    }
    for folder in folders {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
