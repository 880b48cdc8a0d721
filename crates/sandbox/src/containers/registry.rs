//! The registry that nodes use in place of every other. It serves the stand-in image under a few well-known names,
//! with any tag, so that manifests which always pull `busybox` or `ubuntu` run with no way out of the sandbox.
//! It also serves each [`HostImage`], and the image of each archive, under its own name.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::net::TcpListener;

use super::{
    HostImage, archive,
    image::{self, Blob, Image},
};

/// The image that holds each pod's namespaces.
pub(super) const PAUSE_IMAGE: &str = "sandbox.invalid/pause:latest";
/// A container's first process gets only the signals that it handles, so a bare `sleep` would outlast its grace period.
const PAUSE: &[&str] = &["sh", "-c", "trap 'exit 0' INT TERM; sleep inf & wait"];

struct Images {
    shell: Image,
    pause: Image,
    named: HashMap<String, Image>,
}

/// Serves for as long as the runtime lasts.
pub(super) fn spawn(listener: TcpListener, wanted: &[HostImage], archives: &[PathBuf]) -> Result<()> {
    let assemble = |image: &HostImage| Ok((image.name.clone(), Image::new(&image.layer()?, &["sh"])));
    let mut named: HashMap<_, _> = wanted.iter().map(assemble).collect::<Result<_>>()?;
    for path in archives {
        let (name, image) = archive::read(path)?;
        ensure!(
            !named.contains_key(&name),
            "`{}` holds a second image called `{name}`; the sandbox ignores tags, so give it another name",
            path.display()
        );
        named.insert(name, image);
    }
    let layer = image::busybox_layer()?;
    let images = Images { shell: Image::new(&layer, &["sh"]), pause: Image::new(&layer, PAUSE), named };
    let router = Router::new().route("/v2/{*path}", get(pull)).with_state(Arc::new(images));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

async fn pull(State(images): State<Arc<Images>>, Path(path): Path<String>) -> Response {
    let Some((media_type, blob)) = images.find(&path) else { return StatusCode::NOT_FOUND.into_response() };
    ([("content-type", media_type), ("docker-content-digest", &blob.digest)], blob.content.clone()).into_response()
}

impl Images {
    /// Resolves `REPOSITORY/manifests/TAG` or `REPOSITORY/blobs/DIGEST`.
    fn find(&self, path: &str) -> Option<(&str, &Blob)> {
        let mut parts = path.rsplit('/');
        let (reference, kind, name) = (parts.next()?, parts.next()?, parts.next()?);
        let image = match name {
            _ if let Some(image) = self.named.get(name) => image,
            "alpine" | "busybox" | "ubuntu" => &self.shell,
            "pause" => &self.pause,
            _ => return None,
        };
        match kind {
            // A digest names exact content, for which nothing can stand in.
            "manifests" if !reference.contains(':') || reference == image.manifest.digest => {
                Some((image.media_type.as_str(), &image.manifest))
            }
            "blobs" => Some(("application/octet-stream", image.blobs.iter().find(|blob| blob.digest == reference)?)),
            _ => None,
        }
    }
}
