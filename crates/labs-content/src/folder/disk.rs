//! A scenario's files on disk. Whatever else is in its folder is neither read nor touched.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use super::{CONTENT, Files, MOST_BYTES, MOST_STEPS, SETTINGS_FILES};

/// The most bytes that are read from a folder. UTF-16 takes two for each that is stored.
const MOST_READ: usize = 4 * MOST_BYTES;

/// A file or folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} `{}`", path.display())]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> DiskError {
    move |source| DiskError { action, path: path.to_owned(), source }
}

/// Reads the settings and the steps that `folder` has.
pub fn read(folder: &Path) -> Result<Files, DiskError> {
    fs::read_dir(folder).map_err(failed("read the folder", folder))?;
    let (mut files, mut left) = (Files::new(), MOST_READ);
    for name in list(folder)? {
        let (path, mut bytes) = (folder.join(&name), Vec::new());
        let read = File::open(&path).and_then(|file| file.take(left as u64 + 1).read_to_end(&mut bytes));
        let too_much = || io::Error::other(format!("a scenario has at most {} MiB of text", MOST_BYTES >> 20));
        left = read.and_then(|size| left.checked_sub(size).ok_or_else(too_much)).map_err(failed("read", &path))?;
        files.insert(name, bytes);
    }
    Ok(files)
}

fn list(folder: &Path) -> Result<Vec<PathBuf>, DiskError> {
    let mut names: Vec<_> = SETTINGS_FILES.iter().map(PathBuf::from).filter(|it| folder.join(it).is_file()).collect();
    let content = folder.join(CONTENT);
    let entries = match fs::read_dir(&content) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(names),
        entries => entries.map_err(failed("read the folder", &content))?,
    };
    let mut steps = 0;
    for entry in entries {
        let entry = entry.map_err(failed("read the folder", &content))?;
        let path = entry.path();
        // A link that leads nowhere is a step that would go missing.
        if !is_litter(&entry.file_name().to_string_lossy()) && path.metadata().map_err(failed("read", &path))?.is_file()
        {
            names.push(Path::new(CONTENT).join(entry.file_name()));
            steps += 1;
        }
        if steps > MOST_STEPS {
            return Err(failed("read", &content)(io::Error::other(format!(
                "a scenario has at most {MOST_STEPS} steps"
            ))));
        }
    }
    Ok(names)
}

/// Whether an editor, a merge or a file manager left it there.
fn is_litter(name: &str) -> bool {
    let name = name.to_lowercase();
    name.starts_with(['.', '~'])
        || (name.starts_with('#') && name.ends_with('#'))
        || ["~", ".swp", ".swo", ".bak", ".orig", ".rej", ".tmp", ":zone.identifier"]
            .iter()
            .any(|it| name.ends_with(it))
        || ["thumbs.db", "desktop.ini"].contains(&name.as_str())
}

/// What it takes for a folder to hold one scenario and no step of another.
#[derive(Debug)]
pub struct Export<'a> {
    folder: &'a Path,
    files: &'a Files,
    /// The files that are not there yet.
    pub added: Vec<PathBuf>,
    /// Those that are there with other contents.
    pub replaced: Vec<PathBuf>,
    /// Those that would be read as part of the scenario, and are not.
    pub removed: Vec<PathBuf>,
}

impl<'a> Export<'a> {
    /// Compares, and writes nothing.
    pub fn plan(folder: &'a Path, files: &'a Files) -> Result<Self, DiskError> {
        let old = if folder.exists() { read(folder)? } else { Files::new() };
        let changed = files.iter().filter(|(name, bytes)| old.get(*name) != Some(bytes)).map(|(name, _)| name.clone());
        let (replaced, added) = changed.partition(|name| old.contains_key(name));
        let removed = old.into_keys().filter(|name| !files.contains_key(name)).collect();
        Ok(Self { folder, files, added, replaced, removed })
    }

    /// Each file is replaced whole, and none is removed until all are written.
    pub fn write(&self) -> Result<(), DiskError> {
        let content = self.folder.join(CONTENT);
        fs::create_dir_all(&content).map_err(failed("make the folder", &content))?;
        for name in self.added.iter().chain(&self.replaced) {
            let path = self.folder.join(name);
            let draft = path.with_file_name(format!(".export-{}", std::process::id()));
            let written = fs::write(&draft, &self.files[name]).and_then(|()| fs::rename(&draft, &path));
            written.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(failed("write", &path))?;
        }
        let mut stale = self.removed.iter().map(|name| self.folder.join(name));
        stale.try_for_each(|path| fs::remove_file(&path).map_err(failed("remove", &path)))
    }
}
