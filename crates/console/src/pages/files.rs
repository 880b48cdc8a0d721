//! Where the pages come from: the binary, or a folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use axum::body::Bytes;
use data_encoding::HEXLOWER;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::gzip;

include!(concat!(env!("OUT_DIR"), "/pages.rs"));

#[derive(Clone)]
pub struct File {
    pub gzipped: Bytes,
    /// For `ETag`. It is weak, since the file is sent in two encodings.
    pub tag: String,
}

impl File {
    fn new(gzipped: Bytes) -> Self {
        Self { tag: format!("W/\"{}\"", HEXLOWER.encode(&digest(&SHA256, &gzipped).as_ref()[..12])), gzipped }
    }
}

pub struct Files {
    folder: Option<PathBuf>,
    /// Those that were asked for, each with when it was written if it is on disk.
    seen: Mutex<HashMap<String, (Option<SystemTime>, File)>>,
}

impl Files {
    /// The files of `folder`, or else those of this build.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder: folder.or(ON_DISK.map(PathBuf::from)), seen: Mutex::default() }
    }

    /// It may read and compress, so call it where blocking is allowed.
    pub fn get(&self, name: &str) -> io::Result<Option<File>> {
        let Some(folder) = &self.folder else {
            let found = BUILT_IN.iter().find(|(own, _)| *own == name);
            return found.map(|(_, gzipped)| self.keep(name, None, || Ok(Bytes::from_static(gzipped)))).transpose();
        };
        let Some(path) = within(folder, name).filter(|path| path.is_file()) else { return Ok(None) };
        self.keep(name, Some(path.metadata()?.modified()?), || Ok(gzip::compress(&fs::read(&path)?)?.into())).map(Some)
    }

    fn keep(
        &self,
        name: &str,
        written: Option<SystemTime>,
        read: impl FnOnce() -> io::Result<Bytes>,
    ) -> io::Result<File> {
        if let Some((_, file)) = self.seen.lock().get(name).filter(|(when, _)| *when == written) {
            return Ok(file.clone());
        }
        let file = File::new(read()?);
        self.seen.lock().insert(name.to_owned(), (written, file.clone()));
        Ok(file)
    }
}

/// Refuses every name that could lead out of `folder`, or to a hidden file.
fn within(folder: &Path, name: &str) -> Option<PathBuf> {
    name.split('/').all(|part| !part.is_empty() && !part.starts_with('.')).then(|| folder.join(name))
}
