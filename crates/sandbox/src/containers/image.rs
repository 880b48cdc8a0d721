//! The stand-in container image: this machine's static BusyBox in one layer, built in memory.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use axum::body::Bytes;
use ring::digest;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::preflight;
use crate::files;

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// Content that a registry serves under its digest.
#[derive(Clone)]
pub(super) struct Blob {
    pub digest: String,
    pub content: Bytes,
}

impl Blob {
    pub fn new(content: impl Into<Bytes>) -> Self {
        let content = content.into();
        let digest = format!("sha256:{}", files::hex(digest::digest(&digest::SHA256, &content).as_ref()));
        Self { digest, content }
    }

    fn descriptor(&self, media_type: &str) -> Value {
        json!({"mediaType": media_type, "digest": self.digest, "size": self.content.len()})
    }
}

pub(super) struct Image {
    /// The manifest's.
    pub media_type: String,
    pub manifest: Blob,
    /// The configuration and the layers.
    pub blobs: Vec<Blob>,
}

impl Image {
    /// An image of `layer` that runs `command` by default.
    pub fn new(layer: &Blob, command: &[&str]) -> Self {
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": {"Cmd": command, "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
        });
        let config = Blob::new(config.to_string());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": config.descriptor("application/vnd.oci.image.config.v1+json"),
            "layers": [layer.descriptor("application/vnd.oci.image.layer.v1.tar")],
        });
        let manifest = Blob::new(manifest.to_string());
        Self { media_type: MANIFEST_TYPE.to_owned(), manifest, blobs: vec![config, layer.clone()] }
    }
}

/// This machine's BusyBox and its content. It must be static, since the image has no libraries.
pub(super) fn busybox() -> Result<(PathBuf, Vec<u8>)> {
    let advice = "on Debian, run `sudo apt-get install busybox-static`";
    let path = preflight::find("busybox").with_context(|| format!("`busybox` is missing; {advice}"))?;
    let program = fs::read(&path).with_context(|| format!("cannot read `{}`", path.display()))?;
    // A program that needs libraries names their loader in its first page.
    let needs_loader = program.windows(4).take(4096).any(|window| window == b"/ld-");
    ensure!(!needs_loader, "`{}` is not statically linked; {advice}", path.display());
    Ok((path, program))
}

/// A root file system with BusyBox under the name of each of its commands.
pub(super) fn busybox_layer() -> Result<Blob> {
    Ok(Blob::new(busybox_files(&BTreeMap::new())?.into_inner()?))
}

/// The same, unfinished, with more users by name and id. Each has a group of the same name and id.
pub(super) fn busybox_files(users: &BTreeMap<String, u32>) -> Result<Builder<Vec<u8>>> {
    let mut passwd = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n".to_owned();
    let mut group = "root:x:0:\nnogroup:x:65534:\n".to_owned();
    for (name, id) in users {
        passwd += &format!("{name}:x:{id}:{id}::/tmp:/bin/sh\n");
        group += &format!("{name}:x:{id}:\n");
    }
    let (path, program) = busybox()?;
    let commands = String::from_utf8(Command::new(path).arg("--list").output()?.stdout)?;

    let mut layer = Builder::new(Vec::new());
    // Any user may pass through root's home, since a host image may have its programs in root's cache.
    for (folder, mode) in
        [("bin", 0o755), ("etc", 0o755), ("root", 0o711), ("tmp", 0o1777), ("usr", 0o755), ("var", 0o755)]
    {
        layer.append_data(&mut header(EntryType::Directory, mode, 0), folder, &[][..])?;
    }
    let files: [(&str, u32, &[u8]); 4] = [
        ("bin/busybox", 0o755, &program),
        // Manifests written for Ubuntu call bash, mostly for what any shell does.
        ("bin/bash", 0o755, b"#!/bin/sh\nexec /bin/sh \"$@\"\n"),
        ("etc/passwd", 0o644, passwd.as_bytes()),
        ("etc/group", 0o644, group.as_bytes()),
    ];
    for (path, mode, content) in files {
        layer.append_data(&mut header(EntryType::Regular, mode, content.len()), path, content)?;
    }
    for command in commands.lines().filter(|command| !["busybox", "bash"].contains(command)) {
        layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{command}"), "busybox")?;
    }
    layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), "usr/bin", "../bin")?;
    Ok(layer)
}

pub(super) fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
