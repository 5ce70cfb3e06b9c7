//! Tells the loader where the DuckDB library lies, and which of its functions spanbook replaces.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=SPANBOOK_RELOCATABLE");
    let Ok(found_in) = env::var("DEP_SPANBOOK_DUCKDB_LIB_DIR") else { return };
    let is_macos = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "macos");
    if !is_macos {
        // C++'s `new` and `delete`: see store/src/sandbox/allocations.rs.
        for name in ["_Znwm", "_ZdlPv", "_ZdlPvm"] {
            println!("cargo::rustc-link-arg=-Wl,--export-dynamic-symbol={name}");
        }
    }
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
