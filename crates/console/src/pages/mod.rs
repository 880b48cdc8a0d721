//! Serves the pages. Any path that is no file gets `index.html`, whose script does the routing.

mod files;
mod gzip;
mod policy;

use std::io::{self, Read as _};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, HOST, IF_NONE_MATCH,
    VARY,
};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse as _, Response};
use flate2::read::GzDecoder;

use self::files::File;
pub use self::files::Files;
use crate::{Console, ROOT};

const INDEX: &str = "index.html";

/// The files whose names have their content's hash.
const HASHED: &str = "assets/";

const ABSENT: &str = "This build of Roadstead lacks the console's pages, which are built with Node.\n\n\
    In a checkout of Roadstead, do one of these:\n\n  \
    make install   installs a binary that has them\n  \
    make pages     builds them into web/dist; then pass `--console-pages web/dist` to `roadstead run`\n";

const SHARED: &str = "The console is not served from the shell server's host, where a lab machine's pages could read \
    its credentials. Give each a host or a port of its own.\n";

pub async fn serve(State(console): State<Arc<Console>>, request: Request) -> Response {
    let (head, _) = request.into_parts();
    let host = head.uri.authority().map_or(text(&head.headers, HOST), |it| it.as_str()).to_owned();
    if console.labs.as_ref().is_some_and(|labs| labs.shell_endpoint.eq_ignore_ascii_case(&host)) {
        return (StatusCode::MISDIRECTED_REQUEST, SHARED).into_response();
    }
    let policy = policy::policy(console.labs.as_ref().map(|labs| labs.shell_hosts()), &host);
    let name = head.uri.path().strip_prefix(ROOT).unwrap_or_default().to_owned();
    let answer = tokio::task::spawn_blocking(move || answer(&console.files, &name, &head.headers, &policy)).await;
    answer.unwrap_or_else(|error| Err(error.into())).unwrap_or_else(|error| {
        tracing::warn!("cannot read a page of the console: {error}");
        (StatusCode::INTERNAL_SERVER_ERROR, "The server cannot read this page.\n").into_response()
    })
}

fn answer(files: &Files, name: &str, asked: &HeaderMap, policy: &str) -> io::Result<Response> {
    let (name, File { gzipped, tag }) = match files.get(name)? {
        Some(file) => (name, file),
        // A tab from before an upgrade asks for these, and must not be given a page as a script.
        None if name.starts_with(HASHED) => return Ok((StatusCode::NOT_FOUND, "No such file.\n").into_response()),
        None => match files.get(INDEX)? {
            Some(file) => (INDEX, file),
            None => return Ok((StatusCode::SERVICE_UNAVAILABLE, ABSENT).into_response()),
        },
    };
    let caching = if name.starts_with(HASHED) { "public, max-age=31536000, immutable" } else { "no-cache" };
    let is_known = text(asked, IF_NONE_MATCH).split(',').any(|known| known.trim() == tag);
    // A browser takes these from a 304 too, so a change of policy reaches it.
    let headers =
        [(CACHE_CONTROL, caching), (ETAG, &tag), (VARY, "accept-encoding"), (CONTENT_SECURITY_POLICY, policy)];
    if is_known {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }
    let content_type = [(CONTENT_TYPE, content_type(name))];
    if takes_gzip(text(asked, ACCEPT_ENCODING)) {
        return Ok((headers, content_type, [(CONTENT_ENCODING, "gzip")], gzipped).into_response());
    }
    let mut plain = Vec::new();
    GzDecoder::new(&*gzipped).read_to_end(&mut plain)?;
    Ok((headers, content_type, plain).into_response())
}

fn takes_gzip(accepted: &str) -> bool {
    accepted.split(',').any(|choice| {
        let (coding, weight) = choice.split_once(';').unwrap_or((choice, ""));
        let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next().unwrap_or_default() {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "json" | "map" => "application/json",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "woff2" => "font/woff2",
        _ => "application/octet-stream",
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use axum::body::to_bytes;
    use tempfile::TempDir;

    use super::*;

    fn site() -> (TempDir, Files) {
        let root = tempfile::tempdir().unwrap();
        let dist = root.path().join("dist");
        fs::create_dir_all(dist.join("assets")).unwrap();
        for (name, content) in [(INDEX, "page"), ("assets/a-1.js", "script"), (".hidden", "no"), ("../outside", "no")] {
            fs::write(dist.join(name), content).unwrap();
        }
        (root, Files::new(Some(dist)))
    }

    async fn get(files: &Files, name: &str, asked: &[(HeaderName, &str)]) -> (u16, HeaderMap, Vec<u8>) {
        let asked = asked.iter().map(|(name, value)| (name.clone(), value.parse().unwrap())).collect();
        let (head, body) = answer(files, name, &asked, "policy").unwrap().into_parts();
        (head.status.as_u16(), head.headers, to_bytes(body, usize::MAX).await.unwrap().to_vec())
    }

    #[tokio::test]
    async fn any_path_that_is_no_file_of_the_folder_gets_the_page() {
        let (root, files) = site();
        let absolute = root.path().join("outside");
        for name in ["", "jobs/team/a.b", "assets", ".hidden", "../outside", absolute.to_str().unwrap()] {
            let (status, headers, body) = get(&files, name, &[]).await;
            assert_eq!((status, &*body), (200, &b"page"[..]), "{name}");
            assert_eq!([&headers[CACHE_CONTROL], &headers[CONTENT_SECURITY_POLICY]], ["no-cache", "policy"]);
        }
        for name in ["assets/old.js", "assets/../../outside"] {
            assert_eq!(get(&files, name, &[]).await.0, 404);
        }
    }

    #[tokio::test]
    async fn a_file_is_compressed_for_those_who_ask_and_sent_once() {
        let (_root, files) = site();
        let (_, headers, body) = get(&files, "assets/a-1.js", &[(ACCEPT_ENCODING, "br, GZIP;q=0.8")]).await;
        assert_eq!(io::read_to_string(GzDecoder::new(&*body)).unwrap(), "script");
        assert!(text(&headers, CACHE_CONTROL).contains("immutable") && headers[CONTENT_ENCODING] == "gzip");
        assert_eq!(get(&files, "assets/a-1.js", &[(ACCEPT_ENCODING, "gzip; q=0")]).await.2, b"script");

        let known = [(IF_NONE_MATCH, text(&headers, ETAG))];
        assert_eq!(get(&files, "assets/a-1.js", &known).await.0, 304);
        assert_eq!(get(&files, INDEX, &known).await.0, 200);
    }

    #[tokio::test]
    async fn a_build_without_pages_says_how_to_get_them() {
        let (status, _, body) = get(&Files::new(Some(tempfile::tempdir().unwrap().path().into())), "", &[]).await;
        assert_eq!(status, 503);
        assert!(String::from_utf8(body).unwrap().contains("make install"));
    }
}
