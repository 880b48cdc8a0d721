//! Paths and their templates.
//!
//! axum's router is not used, since it picks a path before a method: `GET /a/course/new` must reach `/a/course/{id}`
//! although `POST /a/course/new` exists.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

pub fn is_parameter(segment: &str) -> bool {
    segment.starts_with('{')
}

pub fn matches(template: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    let fits = |wanted, segment: &str| wanted == segment || (is_parameter(wanted) && !segment.is_empty());
    template.split('/').all(|wanted| segments.next().is_some_and(|it| fits(wanted, it))) && segments.next().is_none()
}

/// What a path that matches has in place of the template's parameters.
pub fn parameters(template: &str, path: &str) -> Vec<String> {
    let given = template.split('/').zip(path.split('/')).filter(|(wanted, _)| is_parameter(wanted));
    given.map(|(_, segment)| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect()
}

/// The path without `//`, `.` and `..`. The UIs ask for `/a/user//list`, and count on being sent on.
pub fn clean(path: &str) -> Cow<'_, str> {
    if !path.contains("//") && !path.contains("/.") {
        return path.into();
    }
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.extend(path.ends_with('/').then_some(""));
    format!("/{}", kept.join("/")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_cleaned_as_go_cleans_it() {
        let table = [("/a//b", "/a/b"), ("/a/./b/", "/a/b/"), ("/a/../../b", "/b"), ("//", "/"), ("/a/.b", "/a/.b")];
        for (path, expected) in table {
            assert_eq!(clean(path), expected);
        }
    }

    #[test]
    fn a_parameter_is_one_whole_segment() {
        assert_eq!(["/a/x", "/a/", "/a", "/a/x/y"].map(|path| matches("/a/{id}", path)), [true, false, false, false]);
        assert_eq!(parameters("/a/{id}/b/{n}", "/a/x%2Fy/b/1"), ["x/y", "1"]);
    }
}
