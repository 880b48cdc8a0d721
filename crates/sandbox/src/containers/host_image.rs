//! Images that are assembled from this machine's own programs, for pods that need more than BusyBox.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tar::{Builder, EntryType};

use super::image::{self, Blob};
use crate::Program;

/// BusyBox, and on top of it files of this machine, each at the path that it has here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostImage {
    /// Pods pull it by this name, from any registry and with any tag.
    pub name: String,
    /// Programs, and modules that they load. The libraries that each is linked to come along.
    pub programs: Vec<PathBuf>,
    /// Files, and folders with all that they hold. Links within a folder stay links.
    pub data: Vec<PathBuf>,
    /// Links to make, from where to what.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Users beside `root` and `nobody`, by name and id.
    pub users: BTreeMap<String, u32>,
}

impl HostImage {
    /// The image `opentofu`, with `tofu` on its path and no provider but the built-in one. The first call fetches it.
    pub async fn opentofu() -> Result<Self> {
        let tofu = Program::OpenTofu.fetch().await?;
        let links = [("/bin/tofu".into(), tofu.clone())].into();
        // It has no libraries, so `ldd` does not say that it needs the loader.
        let programs = vec![tofu, "/lib64/ld-linux-x86-64.so.2".into()];
        Ok(Self { name: "opentofu".to_owned(), programs, links, ..Self::default() })
    }

    pub(super) fn layer(&self) -> Result<Blob> {
        let assemble = || -> Result<Blob> {
            let mut layer = image::busybox_files(&self.users)?;
            let mut paths = BTreeSet::from_iter(self.programs.iter().chain(&self.data).cloned());
            for program in &self.programs {
                paths.extend(libraries(program)?);
            }
            for path in &paths {
                append(&mut layer, path).with_context(|| format!("cannot copy `{}`", path.display()))?;
            }
            for (path, target) in &self.links {
                append_link(&mut layer, path, target)?;
            }
            Ok(Blob::new(layer.into_inner()?))
        };
        assemble().with_context(|| format!("cannot assemble the image `{}`", self.name))
    }
}

/// As the loader finds them, itself included. A static program has none.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = Command::new("ldd").arg(program).output().context("cannot run `ldd`")?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    // One that is found relative to the program has `..` in its path, which an archive cannot hold.
    let plain = |word: &str| if word.contains("/../") { fs::canonicalize(word) } else { Ok(word.into()) };
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(plain).collect::<Result<_, _>>()?)
}

/// Follows `path` if it is a link.
fn append(layer: &mut Builder<Vec<u8>>, path: &Path) -> Result<()> {
    let (metadata, name) = (fs::metadata(path)?, path.strip_prefix("/").context("the path must be absolute")?);
    let mode = metadata.permissions().mode() & 0o777;
    if !metadata.is_dir() {
        let content = fs::read(path)?;
        return Ok(layer.append_data(
            &mut image::header(EntryType::Regular, mode, content.len()),
            name,
            &content[..],
        )?);
    }
    layer.append_data(&mut image::header(EntryType::Directory, mode, 0), name, &[][..])?;
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        match fs::read_link(&path) {
            Ok(target) => append_link(layer, &path, &target)?,
            Err(_) => append(layer, &path)?,
        }
    }
    Ok(())
}

fn append_link(layer: &mut Builder<Vec<u8>>, path: &Path, target: &Path) -> Result<()> {
    let name = path.strip_prefix("/").context("a link's path must be absolute")?;
    Ok(layer.append_link(&mut image::header(EntryType::Symlink, 0o777, 0), name, target)?)
}
