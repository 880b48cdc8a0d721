//! A snapshot of every definition, a line a field, so that a change to the API shows in review.

use std::fmt::Write as _;

use serde_json::Value;

fn outline(text: &mut String, depth: usize, name: &str, schema: &Value) {
    *text += &format!("{}{name}: {}", "  ".repeat(depth), schema["type"].as_str().unwrap_or("any"));
    for (key, value) in schema.as_object().into_iter().flatten() {
        let key = key.trim_start_matches("x-kubernetes-");
        match key {
            "type" | "description" | "properties" | "items" | "additionalProperties" | "anyOf" => {}
            "pattern" | "validations" => *text += &format!(" +{key}"),
            _ => *text += &format!(" {key}={}", value.to_string().replace('"', "")),
        }
    }
    text.push('\n');
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        outline(text, depth + 1, name, property);
    }
    for (key, name) in [("items", "[]"), ("additionalProperties", "*")] {
        if schema[key].is_object() {
            outline(text, depth + 1, name, &schema[key]);
        }
    }
}

#[test]
fn definitions() {
    let mut text = String::new();
    let mut seen: Vec<(String, Value)> = Vec::new();
    for definition in roadstead_api::crds() {
        let spec = definition.spec;
        for version in spec.versions {
            let name = format!("{}/{} {}", spec.group, version.name, spec.names.kind);
            let schema = serde_json::to_value(version.schema).unwrap()["openAPIV3Schema"].take();
            let short_names = spec.names.short_names.clone().unwrap_or_default();
            let (scope, stored, status) = (&spec.scope, version.storage, version.subresources.is_some());
            writeln!(text, "\n# {name}: {scope} {short_names:?} stored={stored} status={status}").unwrap();
            match seen.iter().find(|(_, other)| *other == schema) {
                Some((other, _)) => writeln!(text, "the same as {other}").unwrap(),
                None => outline(&mut text, 0, "root", &schema),
            }
            seen.push((name, schema));
        }
    }
    insta::assert_snapshot!(text);
}
