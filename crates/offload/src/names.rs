//! Names that are made of other names, spelled as Admiralty spells them.

use roadstead_api::admiralty::keys::PREFIX;
pub use roadstead_api::syntax::{LONGEST_LABEL, LONGEST_NAME};

const HASH_DIGITS: usize = 10;

/// One part of a name.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    /// The same in every name of its sort.
    Fixed(&'a str),
    /// Chosen by a user. It may be empty.
    Chosen(&'a str),
}

/// Joins the parts with `-`. A hash is added where the name would be too long, or could be split in two ways.
pub fn join(parts: &[Part], limit: usize) -> String {
    let texts: Vec<_> = parts.iter().map(|(Part::Fixed(text) | Part::Chosen(text))| *text).collect();
    let chosen = || parts.iter().filter_map(|part| if let Part::Chosen(text) = part { Some(text) } else { None });
    let name = texts.iter().copied().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("-");
    let is_ambiguous = chosen().count() > 1 && chosen().any(|text| text.contains('-'));
    if is_ambiguous || name.len() > limit { with_hash(&name, &texts.join("/"), limit) } else { name }
}

/// `name`, cut to fit, and then a hash of `seed`.
pub fn with_hash(name: &str, seed: &str, limit: usize) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, seed.as_bytes());
    let hash: String = digest.as_ref()[..HASH_DIGITS / 2].iter().map(|byte| format!("{byte:02x}")).collect();
    let room = limit.saturating_sub(HASH_DIGITS + 1);
    let name =
        if name.len() > room { name[..name.floor_char_boundary(room)].trim_end_matches(['-', '.']) } else { name };
    format!("{name}-{hash}")
}

/// The virtual node of a Target, or with an empty `namespace` of a ClusterTarget.
pub fn node(namespace: &str, name: &str) -> String {
    join(&[Part::Fixed("admiralty"), Part::Chosen(namespace), Part::Chosen(name)], LONGEST_NAME)
}

/// The finalizer of a Target, or with an empty `namespace` of a ClusterTarget.
pub fn finalizer(namespace: &str, name: &str) -> String {
    format!("{PREFIX}{}", join(&[Part::Chosen(namespace), Part::Chosen(name)], LONGEST_LABEL))
}

/// The delegate of a proxy, or its chaperon. The name follows from the UID, so a second create finds the first.
pub fn delegate(proxy_name: &str, proxy_uid: &str) -> String {
    // A longer name would be cut to make the pod's host name.
    with_hash(proxy_name, proxy_uid, LONGEST_LABEL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_and_finalizers_have_admiraltys_names() {
        let cases = [
            ("default", "c2", "admiralty-default-c2", "default-c2"),
            ("default", "foo-bar", "admiralty-default-foo-bar-6af159b5f8", "default-foo-bar-b1f5f88a38"),
            ("", "c2", "admiralty-c2", "c2"),
            ("", "eu-west", "admiralty-eu-west-799e4a5d3a", "eu-west-17481299ed"),
        ];
        for (namespace, name, its_node, its_finalizer) in cases {
            assert_eq!(node(namespace, name), its_node);
            assert_eq!(finalizer(namespace, name), format!("{PREFIX}{its_finalizer}"));
        }
    }

    #[test]
    fn a_long_name_is_cut_where_a_name_may_end() {
        for separator in ["-", "."] {
            let long = format!("{}{separator}{}", "a".repeat(51), "b".repeat(40));
            let name = delegate(&long, "uid");
            assert_eq!(name.rsplit_once('-').unwrap().0, "a".repeat(51));
            assert_ne!(name, delegate(&long, "another uid"));
        }
    }
}
