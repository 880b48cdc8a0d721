//! Builds the pages into a release binary, compressed. It runs no npm, so Node is never needed to build.
//!
//! A debug binary reads `web/dist` as it runs, so that an edit to a page rebuilds no Rust.

#[path = "src/pages/gzip.rs"]
mod gzip;

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Names the pages to build in, whatever the profile.
const CHOICE: &str = "ROADSTEAD_EMBED_PAGES";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed={CHOICE}");
    let variable = |name| env::var_os(name).map(PathBuf::from).unwrap_or_default();
    let (out, usual) = (variable("OUT_DIR"), variable("CARGO_MANIFEST_DIR").join("../../web/dist"));
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");
    let folder = env::var_os(CHOICE).map(PathBuf::from).or(is_release.then(|| usual.clone()));

    let mut files = Vec::new();
    match &folder {
        Some(folder) if folder.join("index.html").is_file() => list(folder, "", &mut files)?,
        Some(folder) if *folder != usual => {
            println!("cargo::error={CHOICE} must be the whole path of a folder with `index.html`");
        }
        Some(_) => println!("cargo::warning=this binary will lack the console's pages; `make install` includes them"),
        None => {}
    }
    if let Some(folder) = &folder {
        println!("cargo::rerun-if-changed={}", folder.display());
    }

    files.sort();
    let mut code = String::from("const BUILT_IN: &[(&str, &[u8])] = &[");
    for (number, (name, path)) in files.iter().enumerate() {
        let packed = out.join(format!("{number}.gz"));
        fs::write(&packed, gzip::compress(&fs::read(path)?)?)?;
        let _ = write!(code, "({name:?}, include_bytes!({packed:?})),");
    }
    let on_disk = folder.is_none().then_some(usual);
    let _ = write!(code, "];\nconst ON_DISK: Option<&str> = {on_disk:?};\n");
    fs::write(out.join("pages.rs"), code)
}

fn list(folder: &Path, prefix: &str, files: &mut Vec<(String, PathBuf)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (format!("{prefix}{}", entry.file_name().display()), entry.path());
        if path.is_dir() {
            list(&path, &format!("{name}/"), files)?;
        } else {
            files.push((name, path));
        }
    }
    Ok(())
}
