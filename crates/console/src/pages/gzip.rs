//! How a page is compressed: by the build script for one that is built in, and by the server for one on disk.

use std::io::{self, Write as _};

use flate2::Compression;
use flate2::write::GzEncoder;

pub fn compress(content: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content)?;
    encoder.finish()
}
