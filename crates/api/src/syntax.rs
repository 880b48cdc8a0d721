//! What Kubernetes takes as a name, and as the value of a label.

/// The most characters in a label's value, and in one part of a DNS name.
pub const LONGEST_LABEL: usize = 63;
/// The most characters in the name of most kinds.
pub const LONGEST_NAME: usize = 253;

/// Whether `text` can be a label's value, as the empty text can.
pub fn is_label_value(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.len() <= LONGEST_LABEL && text.bytes().all(is_plain) && text.trim_matches(['-', '_', '.']) == text
}

/// Whether `text` can name a namespace.
pub fn is_dns_label(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=LONGEST_LABEL).contains(&text.len()) && text.bytes().all(is_plain) && text.trim_matches('-') == text
}

/// Whether `text` is DNS labels with dots between them, and so can name an object of most kinds.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= LONGEST_NAME && text.split('.').all(is_dns_label)
}

/// Whether `text` can be both an object's name and a label's value.
pub fn is_short_name(text: &str) -> bool {
    text.len() <= LONGEST_LABEL && is_dns_name(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_takes_its_own_texts() {
        let (longest, dotted) = ("a".repeat(LONGEST_LABEL), "a.".repeat(126) + "a");
        for (text, value, label, name, short) in [
            ("a-1", true, true, true, true),
            (longest.as_str(), true, true, true, true),
            ("a.b", true, false, true, true),
            (dotted.as_str(), false, false, true, false),
            ("", true, false, false, false),
            ("Ab", true, false, false, false),
            ("a_b", true, false, false, false),
            ("a..b", true, false, false, false),
            ("a.-b", true, false, false, false),
            ("-a", false, false, false, false),
            ("a.", false, false, false, false),
            ("a b", false, false, false, false),
            ("\u{e9}", false, false, false, false),
        ] {
            let found = (is_label_value(text), is_dns_label(text), is_dns_name(text), is_short_name(text));
            assert_eq!(found, (value, label, name, short), "{text}");
        }
        assert!(!is_label_value(&format!("{longest}a")) && !is_dns_label(&format!("{longest}a")));
        assert!(!is_dns_name(&format!("{dotted}a")));
    }
}
