//! Images that come from archives in the OCI layout, as `make image` writes them.

use std::{collections::HashMap, fs, io::Cursor, path::Path};

use anyhow::{Context, Result};
use axum::body::Bytes;
use serde::Deserialize;
use serde_json::Value;
use tar::Archive;

use super::image::{Blob, Image};

/// The annotations that may hold an image's name. Where there are both, the second holds only its tag.
const NAMES: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

/// An index, which has `manifests`, or an image's manifest, which has the rest.
#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
    #[serde(default)]
    annotations: HashMap<String, String>,
    platform: Option<Value>,
}

/// The archive's first image for this machine, and the last part of its name.
pub(super) fn read(path: &Path) -> Result<(String, Image)> {
    let read = || parse(&fs::read(path)?.into());
    read().with_context(|| format!("cannot read `{}` as an image archive in the OCI layout", path.display()))
}

fn parse(archive: &Bytes) -> Result<(String, Image)> {
    let (index, blobs) = contents(archive).ok().context("it is not a whole, uncompressed tar file")?;
    let blob = |wanted: &Descriptor| {
        let found = blobs.iter().find(|blob| blob.digest == wanted.digest).cloned();
        found.with_context(|| format!("its blob `{}` is missing or damaged", wanted.digest))
    };
    let mut descriptor = first_image(serde_json::from_slice(&index.context("it has no `index.json`")?)?)?;
    let name = NAMES.iter().find_map(|key| descriptor.annotations.get(*key)).context("its image has no name")?;
    let name = last_part(name).to_owned();
    // An index may list further indexes. None can list itself, since each is named by its digest.
    loop {
        let manifest = blob(&descriptor)?;
        let listing: Listing = serde_json::from_slice(&manifest.content)?;
        if let Some(config) = &listing.config {
            let blobs = [config].into_iter().chain(&listing.layers).map(&blob).collect::<Result<_>>()?;
            return Ok((name, Image { media_type: descriptor.media_type, manifest, blobs }));
        }
        descriptor = first_image(listing)?;
    }
}

/// The index and the blobs, which share the archive's memory.
fn contents(archive: &Bytes) -> Result<(Option<Bytes>, Vec<Blob>)> {
    let (mut index, mut blobs) = (None, Vec::new());
    for entry in Archive::new(Cursor::new(archive)).entries_with_seek()? {
        let entry = entry?;
        let (start, size) = (usize::try_from(entry.raw_file_position())?, usize::try_from(entry.size())?);
        let content = archive.get(start..).and_then(|rest| rest.get(..size)).context("an entry is cut short")?;
        let path = entry.path()?;
        let path = path.strip_prefix(".").unwrap_or(&path);
        if path == Path::new("index.json") {
            index = Some(archive.slice_ref(content));
        } else if path.starts_with("blobs") {
            blobs.push(Blob::new(archive.slice_ref(content)));
        }
    }
    Ok((index, blobs))
}

fn first_image(index: Listing) -> Result<Descriptor> {
    let runs_here = |image: &Descriptor| image.platform.as_ref().is_none_or(|it| it["architecture"] == "amd64");
    index.manifests.into_iter().find(runs_here).context("it has no image for amd64")
}

/// `roadstead` of `registry.example.com:5000/team/roadstead:1.0`.
fn last_part(reference: &str) -> &str {
    let last = reference.rsplit('/').next().unwrap_or(reference);
    last.split([':', '@']).next().unwrap_or(last)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tar::{Builder, EntryType};

    use super::*;
    use crate::containers::image::{MANIFEST_TYPE, header};

    fn archive(index: &Value, blobs: &[&Blob]) -> Bytes {
        let mut builder = Builder::new(Vec::new());
        let mut add = |path: &str, content: &[u8]| {
            builder.append_data(&mut header(EntryType::Regular, 0o644, content.len()), path, content).unwrap();
        };
        add("index.json", index.to_string().as_bytes());
        for blob in blobs {
            add(&format!("blobs/{}", blob.digest.replace(':', "/")), &blob.content);
        }
        builder.into_inner().unwrap().into()
    }

    #[test]
    fn an_image_is_found_through_indexes_and_a_damaged_archive_is_refused() {
        let image = Image::new(&Blob::new("layer"), &["sh"]);
        let (config, layer) = (&image.blobs[0], &image.blobs[1]);
        let platforms = json!({"manifests": [
            {"mediaType": MANIFEST_TYPE, "digest": "sha256:absent", "platform": {"architecture": "arm64"}},
            {"mediaType": MANIFEST_TYPE, "digest": image.manifest.digest, "platform": {"architecture": "amd64"}},
        ]});
        let platforms = Blob::new(platforms.to_string());
        let index = json!({"manifests": [{"mediaType": "an index", "digest": platforms.digest, "annotations": {
            "io.containerd.image.name": "registry.example.com:5000/team/tool:1.0",
            "org.opencontainers.image.ref.name": "1.0",
        }}]});

        let whole = archive(&index, &[&platforms, &image.manifest, config, layer]);
        let (name, found) = parse(&whole).unwrap();
        assert_eq!((name.as_str(), found.media_type.as_str()), ("tool", MANIFEST_TYPE));
        assert_eq!(found.manifest.digest, image.manifest.digest);
        assert_eq!(found.blobs[1].content, "layer");

        for (damaged, cause) in [
            (archive(&index, &[&platforms, &image.manifest, config]), layer.digest.as_str()),
            (archive(&json!({}), &[]), "no image for amd64"),
            (whole.slice(..520), "not a whole, uncompressed tar file"),
            (Bytes::new(), "no `index.json`"),
        ] {
            let error = parse(&damaged).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
