//! The reference of the kinds, from the definitions that `roadstead crds` prints.

use std::collections::BTreeMap;

use clap::ValueEnum as _;
use roadstead_api::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{NOTICE, code_list, keep_current, sentences, table};
use crate::component::Component;

const OWN_GROUP: &str = "roadstead.dev";

/// A definition, and the components that need it.
struct Kind {
    definition: CustomResourceDefinition,
    components: Vec<String>,
}

#[test]
fn the_page_is_current() {
    keep_current("docs/reference/kinds.md", &page());
}

fn page() -> String {
    let mut kinds = BTreeMap::new();
    for component in Component::value_variants() {
        for definition in (component.facts().crds)() {
            let key = (definition.spec.group.clone(), definition.spec.names.kind.clone());
            let kind = kinds.entry(key).or_insert(Kind { definition, components: Vec::new() });
            kind.components.push(component.to_possible_value().unwrap().get_name().to_owned());
        }
    }
    let (own, others): (Vec<_>, Vec<_>) = kinds.values().partition(|kind| kind.definition.spec.group == OWN_GROUP);
    let index = own.iter().map(|kind| {
        let name = &kind.definition.spec.names.kind;
        kind.row(format!("[{name}](#{})", name.to_lowercase()))
    });
    // Kinds that differ only in name share a row.
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for kind in others {
        alike.entry(kind.row(String::new())).or_default().push(kind.definition.spec.names.kind.as_str());
    }
    let others = alike.into_iter().map(|([_, version, scope, by], names)| [names.join(", "), version, scope, by]);
    let header = ["Kind", "Version", "Scope", "Components"];
    format!(
        "{NOTICE}\n\n# Kinds\n\n\
         `roadstead crds` prints these definitions. A field in bold is required wherever its parent is given.\n{}\n\
         These are other projects' kinds, whose fields `kubectl explain` describes:\n{}{}",
        table(header, index),
        table(header, others),
        String::from_iter(own.iter().map(|kind| kind.section())),
    )
}

impl Kind {
    fn row(&self, name: String) -> [String; 4] {
        let spec = &self.definition.spec;
        let versions = spec.versions.iter().map(|version| format!("{}/{}", spec.group, version.name));
        [name, code_list(versions), spec.scope.clone(), self.components.join(", ")]
    }

    fn section(&self) -> String {
        let spec = &self.definition.spec;
        let stored = spec.versions.iter().find(|version| version.storage).unwrap();
        let mut schema = json!(stored.schema)["openAPIV3Schema"].take();
        let properties = schema["properties"].as_object_mut().unwrap();
        properties.retain(|name, _| !["apiVersion", "kind", "metadata"].contains(&name.as_str()));
        let short_names = spec.names.short_names.as_ref().map(|names| format!("Short name: {}", code_list(names)));
        let about = sentences([description(&schema)].into_iter().chain(short_names));
        let mut fields = Fields::default();
        fields.add_below("", &schema);
        format!("\n## {}\n\n{about}.\n{}", spec.names.kind, table(["Field", "Type", "Meaning"], fields.rows))
    }
}

/// The table of one kind.
#[derive(Default)]
struct Fields<'a> {
    rows: Vec<[String; 3]>,
    /// The objects that have been spelt out, each by its path and its properties.
    objects: Vec<(String, &'a Value)>,
}

impl<'a> Fields<'a> {
    fn add_below(&mut self, prefix: &str, object: &'a Value) {
        let properties = BTreeMap::from_iter(object["properties"].as_object().into_iter().flatten());
        for (name, field) in properties {
            let (inner, suffix) = match field {
                _ if field["items"].is_object() => (&field["items"], "[]"),
                _ if field["additionalProperties"].is_object() => (&field["additionalProperties"], ".*"),
                _ => (field, ""),
            };
            let (path, properties) = (format!("{prefix}{name}"), &inner["properties"]);
            let twin = self.objects.iter().find(|(_, earlier)| *earlier == properties).map(|(path, _)| path);
            let shape = standard_shape(properties).map(str::to_owned).or(twin.map(|path| format!("(like `{path}`)")));
            let is_required = object["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            let emphasis = if is_required { "**" } else { "" };
            let default = field.get("default").map(plain).filter(|value| !["", "0", "[]"].contains(&value.as_str()));
            let default = default.map(|value| format!("Default: `{value}`"));
            self.rows.push([
                format!("{emphasis}`{path}`{emphasis}"),
                type_of(field, shape.as_deref()),
                sentences([description(field)].into_iter().chain(default)),
            ]);
            if properties.is_object() && shape.is_none() {
                self.objects.push((format!("{path}{suffix}"), properties));
                self.add_below(&format!("{path}{suffix}."), inner);
            }
        }
    }
}

/// The name of a type that Kubernetes documents, known by a field that only it has.
fn standard_shape(properties: &Value) -> Option<&'static str> {
    [("lastTransitionTime", "Condition"), ("matchExpressions", "LabelSelector"), ("tolerationSeconds", "Toleration")]
        .into_iter()
        .find_map(|(field, name)| properties.get(field).map(|_| name))
}

/// `shape` names the object that `field` is, or holds.
fn type_of(field: &Value, shape: Option<&str>) -> String {
    match (field["type"].as_str(), field["enum"].as_array()) {
        (_, Some(values)) => code_list(values.iter().filter(|value| !value.is_null()).map(plain)),
        (Some("array"), _) => format!("list of {}", type_of(&field["items"], shape)),
        _ if field["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&field["additionalProperties"], shape))
        }
        _ if field["x-kubernetes-int-or-string"] == true => "quantity".to_owned(),
        _ if field["format"] == "date-time" => "time".to_owned(),
        (name, _) => shape.or(name).unwrap_or("any").to_owned(),
    }
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().to_owned()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
