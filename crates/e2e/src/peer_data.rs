//! Other projects' manifests, which are kept beside the repository and not in it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};

use crate::{Object, skip};

/// A folder under `../shared/peer-data`. Where it is absent this says that the test is skipped.
pub fn folder(name: &str) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/peer-data").join(name);
    if folder.is_dir() {
        return Some(folder);
    }
    skip(&format!("there is no ../shared/peer-data/{name}"));
    None
}

/// The documents of a YAML file.
pub fn read(path: &Path) -> Result<Vec<Object>> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read `{}`", path.display()))?;
    Object::from_yaml(&text).with_context(|| format!("in `{}`", path.display()))
}
