//! Builds the pages into a release binary, compressed.
//!
//! They come from `web/dist`. Where that is absent, as under `cargo install --git`, npm makes them in a copy of `web`,
//! so the source is never written to. If it cannot, the binary goes without them: Node is never needed to build.
//!
//! A debug binary reads `web/dist` as it runs, so that an edit to a page rebuilds no Rust.

#[path = "src/pages/gzip.rs"]
mod gzip;

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

/// Names the pages to build in, whatever the profile.
const CHOICE: &str = "ROADSTEAD_EMBED_PAGES";

/// If this is set and not empty, npm is not run.
const NO_NPM: &str = "ROADSTEAD_NO_NPM";

const NODE_NEEDED: &str = "Node 20.19 or 22.12 and later";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed={CHOICE}");
    let variable = |name| env::var_os(name).map(PathBuf::from).unwrap_or_default();
    let (out, web) = (variable("OUT_DIR"), variable("CARGO_MANIFEST_DIR").join("../../web"));
    let is_release = env::var("PROFILE").is_ok_and(|profile| profile == "release");

    let (mut files, mut on_disk) = (Vec::new(), None);
    match env::var_os(CHOICE).map(PathBuf::from) {
        Some(folder) if has_pages(&folder) => list(watched(&folder), "", &mut files)?,
        Some(_) => println!("cargo::error={CHOICE} must be the whole path of a folder with `index.html`"),
        None if !is_release => on_disk = Some(web.join("dist")),
        None if has_pages(&web.join("dist")) => list(watched(&web.join("dist")), "", &mut files)?,
        // Watching `web` also tells when `dist` appears. A path that is missing would rerun this at every build.
        None => match make_pages(watched(&web), &out.join("web")) {
            Ok(folder) => list(&folder, "", &mut files)?,
            Err(cause) => {
                println!("cargo::warning=this binary will lack the console's pages: {cause}");
                println!("cargo::warning=all else works, and `make install` in a checkout includes them");
            }
        },
    }

    files.sort();
    let mut code = String::from("const BUILT_IN: &[(&str, &[u8])] = &[");
    for (number, (name, path)) in files.iter().enumerate() {
        let packed = out.join(format!("{number}.gz"));
        fs::write(&packed, gzip::compress(&fs::read(path)?)?)?;
        let _ = write!(code, "({name:?}, include_bytes!({packed:?})),");
    }
    let _ = write!(code, "];\nconst ON_DISK: Option<&str> = {on_disk:?};\n");
    fs::write(out.join("pages.rs"), code)
}

fn has_pages(folder: &Path) -> bool {
    folder.join("index.html").is_file()
}

/// Has cargo run this again when anything in `folder` changes.
fn watched(folder: &Path) -> &Path {
    println!("cargo::rerun-if-changed={}", folder.display());
    folder
}

/// Copies `web` to `copy`, builds it there, and returns the folder of the pages.
fn make_pages(web: &Path, copy: &Path) -> io::Result<PathBuf> {
    println!("cargo::rerun-if-env-changed={NO_NPM}");
    if env::var_os(NO_NPM).is_some_and(|value| !value.is_empty()) {
        return Err(io::Error::other(format!("{NO_NPM} is set")));
    }
    let version = run("node --print process.versions.node", web).unwrap_or_default();
    if !is_new_enough(&version) {
        let found = if version.is_empty() { "none" } else { &version };
        return Err(io::Error::other(format!("they need {NODE_NEEDED}, and this machine has {found}")));
    }

    if copy.exists() {
        fs::remove_dir_all(copy)?;
    }
    copy_sources(web, copy)?;
    // Vite is a development package, which npm would leave out under `NODE_ENV=production`.
    run("npm ci --include=dev --prefer-offline --no-audit --no-fund --fetch-retries=1", copy)?;
    run("npm run build", copy)?;
    fs::remove_dir_all(copy.join("node_modules"))?;
    let pages = copy.join("dist");
    if has_pages(&pages) { Ok(pages) } else { Err(io::Error::other("`npm run build` made no `index.html`")) }
}

fn is_new_enough(version: &str) -> bool {
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    matches!((numbers.next(), numbers.next()), (Some(20), Some(19..)) | (Some(22), Some(12..)) | (Some(23..), _))
}

/// Runs a command line in `folder` and returns its output, which cargo must not take for instructions.
fn run(line: &str, folder: &Path) -> io::Result<String> {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let output = command.args(words).current_dir(folder).stdin(Stdio::null()).output();
    let output = output.map_err(|error| io::Error::other(format!("cannot run `{line}`: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    let log = String::from_utf8_lossy(&output.stderr);
    eprintln!("{log}");
    let cause = log.lines().find(|line| line.to_lowercase().contains("error")).unwrap_or_default();
    Err(io::Error::other(format!("`{line}` failed, and `cargo -vv` shows its output: {cause:.200}")))
}

fn copy_sources(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if !path.is_dir() {
            fs::copy(&path, to.join(name))?;
        } else if name != "node_modules" && name != "dist" {
            copy_sources(&path, &to.join(name))?;
        }
    }
    Ok(())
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
