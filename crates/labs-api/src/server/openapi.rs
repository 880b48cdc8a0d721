//! The table of routes as an OpenAPI 3.1 document.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::input::Carrier;
use super::reply::describe_message;
use super::{Route, paths};
use crate::access::Needs;

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.to_lowercase()] = operation(route, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Roadstead labs", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let words: Vec<_> = route.path.split(['/', '{', '}']).filter(|word| !word.is_empty()).collect();
    let security = match route.needs {
        Needs::Nothing => json!([]),
        Needs::ListScope => json!([{}, {"token": []}]),
        _ => json!([{"token": []}]),
    };
    let mut operation = json!({
        "operationId": format!("{}_{}", route.method.to_lowercase(), words.join("_")),
        "tags": [words.iter().find(|word| **word != "a")],
        "summary": route.summary,
        "description": format!("Needs {}.", route.needs),
        "x-permission": route.needs.to_string(),
        "security": security,
        "responses": {"default": describe_message("A refusal, and its reason", generator)},
    });
    for (status, response) in (route.responses)(generator) {
        operation["responses"][status.to_string()] = response;
    }

    let in_path = route.path.split('/').filter(|it| paths::is_parameter(it)).map(|it| it.trim_matches(['{', '}']));
    let mut parameters: Vec<_> = in_path
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
        .collect();
    let mut schema = (route.input)(generator).to_value();
    if !route.required.is_empty() {
        schema["required"] = json!(route.required);
    }
    match route.carrier {
        Carrier::Nowhere => {}
        Carrier::Query => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            parameters.extend(fields.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema})));
        }
        Carrier::Form => {
            let content = json!({"application/x-www-form-urlencoded": {"schema": schema}});
            operation["requestBody"] = json!({"required": !route.required.is_empty(), "content": content});
        }
        Carrier::Json => {
            operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": schema}}});
        }
    }
    operation["parameters"] = parameters.into();
    operation
}
