//! Turns the JSON Schema of a Rust type into the structural schema that the API server takes.
//!
//! No field is nullable, so the server drops a `null` as it does for the definitions that ours stand in for.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

/// The structural schema of `T`.
pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
        settings.transforms.clear();
    });
    settings.with_transform(RecursiveTransform(make_structural)).into_generator().into_root_schema_for::<T>().to_value()
}

fn make_structural(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("title");
    forbid_null(schema);
    // An enum whose variants are documented arrives as one branch a variant.
    if let Some(Value::Array(branches)) = schema.remove("oneOf") {
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), branches.iter().map(|branch| branch["const"].clone()).collect());
    }
    // The Rust types default every field, but the server must not fill in one that the user has to give.
    for name in schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default() {
        let property = name.as_str().and_then(|name| schema.get_mut("properties")?.get_mut(name)?.as_object_mut());
        if let Some(property) = property {
            property.remove("default");
        }
    }
    // Doc comments are wrapped for the source file; `kubectl explain` wraps for itself.
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.split("\n\n").map(|text| text.replace('\n', " ")).collect::<Vec<_>>().join("\n\n");
    }
}

fn forbid_null(schema: &mut Map<String, Value>) {
    if let Some(Value::Array(branches)) = schema.get("anyOf")
        && let [Value::Object(present), absent] = branches.as_slice()
        && absent["type"] == "null"
    {
        let present = present.clone();
        schema.remove("anyOf");
        for (key, value) in present {
            schema.entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(present) = types.iter().find(|name| *name != "null")
    {
        schema.insert("type".into(), present.clone());
    }
}

/// The properties of the object schema found by following `path` through properties.
pub(crate) fn properties<'a>(schema: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    let parent = path.iter().fold(schema, |schema, name| &mut schema["properties"][name]);
    parent["properties"].as_object_mut().expect("the path leads to one of our own structs")
}

/// A CEL rule, with what to tell the user who breaks it.
pub(crate) fn rule(rule: &str, message: &str) -> Value {
    json!({ "rule": rule, "message": message })
}

/// What a pod's tolerations must satisfy, checked here so that a bad one is not first noticed at admission.
pub(crate) fn toleration_rules() -> [Value; 5] {
    [
        ("!has(t.operator) || t.operator in ['Equal', 'Exists']", "operator must be Equal or Exists"),
        ("has(t.key) || (has(t.operator) && t.operator == 'Exists')", "operator must be Exists when it has no key"),
        ("!has(t.value) || !has(t.operator) || t.operator != 'Exists'", "value must be absent with operator Exists"),
        (
            "!has(t.effect) || t.effect in ['NoSchedule', 'PreferNoSchedule', 'NoExecute']",
            "effect must be NoSchedule, PreferNoSchedule or NoExecute",
        ),
        (
            "!has(t.tolerationSeconds) || (has(t.effect) && t.effect == 'NoExecute')",
            "effect must be NoExecute when it has tolerationSeconds",
        ),
    ]
    .map(|(test, message)| rule(&format!("self.all(t, {test})"), &format!("a toleration's {message}")))
}

/// A whole Kubernetes object, kept as written.
pub(crate) fn embedded_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-embedded-resource": true,
        "x-kubernetes-preserve-unknown-fields": true,
    })
}

/// Any JSON object, kept as written.
pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

/// A list of any JSON objects, kept as written.
pub(crate) fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "array", "items": any_object(generator) })
}

/// Declares that a list holds one entry for each value of the given field.
pub(crate) fn keyed_by(field: &'static str) -> impl FnMut(&mut Schema) + Clone {
    move |schema| {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
        schema.insert("x-kubernetes-list-map-keys".into(), json!([field]));
    }
}

/// Declares that a string is the name of an object.
pub(crate) fn object_name(schema: &mut Schema) {
    const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
    schema.insert("maxLength".into(), 253.into());
    schema.insert("pattern".into(), format!(r"^{LABEL}(\.{LABEL})*$").into());
}
