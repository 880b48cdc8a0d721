//! The paths by which an AppWrapper's author points at a pod template, such as `template.spec.groups[0].template`.

/// Turns such a path into a JSON pointer into the component.
pub(crate) fn pointer_of(path: &str) -> Result<String, String> {
    let mut steps = path.split('.');
    if steps.next() != Some("template") {
        return Err(format!("the path {path:?} must start with `template`"));
    }
    let mut pointer = String::new();
    for step in steps {
        let mut parts = step.split('[');
        let field = parts.next().filter(|field| !field.is_empty());
        let field = field.ok_or_else(|| format!("the path {path:?} has an empty step"))?;
        pointer.push('/');
        pointer.push_str(&field.replace('~', "~0").replace('/', "~1"));
        for part in parts {
            let index = part.strip_suffix(']').and_then(|digits| digits.parse::<usize>().ok());
            let index = index.ok_or_else(|| format!("the path {path:?} has a bad index in `{step}`"))?;
            pointer.push_str(&format!("/{index}"));
        }
    }
    Ok(pointer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_become_pointers() {
        assert_eq!(pointer_of("template").unwrap(), "");
        assert_eq!(pointer_of("template.spec.template").unwrap(), "/spec/template");
        assert_eq!(pointer_of("template.spec.groups[12].template").unwrap(), "/spec/groups/12/template");
    }

    #[test]
    fn bad_paths_are_named() {
        for path in ["", "spec.template", "template..spec", "template.a[x]", "template.a[1", "template.[1]"] {
            assert!(pointer_of(path).unwrap_err().contains(&format!("{path:?}")), "{path}");
        }
    }
}
