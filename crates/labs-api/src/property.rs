//! A setting's value: how its text is read, and the rules that it must meet.

use std::net::{Ipv4Addr, Ipv6Addr};

use regex::Regex;
use roadstead_api::duration;
use roadstead_api::hobbyfarm::Property;
use roadstead_labs_core::settings::parse_bool;
use serde_json::Value;

/// The stored text as typed JSON.
pub fn parse(property: &Property, text: &str) -> Result<Value, String> {
    let Property { data_type, value_type, .. } = property;
    let is_of_type: fn(&Value) -> bool = match data_type.as_str() {
        "string" => Value::is_string,
        "integer" => Value::is_i64,
        "float" => Value::is_number,
        "boolean" => Value::is_boolean,
        _ => return Err("`dataType` must be string, integer, float or boolean".to_owned()),
    };
    let value = match value_type.as_str() {
        "scalar" => scalar(data_type, text),
        "array" => serde_json::from_str(text).ok().filter(Value::is_array),
        "map" => serde_json::from_str(text).ok().filter(Value::is_object),
        _ => return Err("`valueType` must be scalar, array or map".to_owned()),
    };
    let value = value.filter(|value| elements(value).into_iter().all(is_of_type));
    value.ok_or_else(|| format!("the value is no {value_type} of type {data_type}"))
}

/// The text that typed JSON is stored as.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Says which rule `text` breaks, if any.
pub fn check(property: &Property, text: &str) -> Result<(), String> {
    let value = parse(property, text)?;
    check_bounds(property, &value)?;
    let (elements, is_text) = (elements(&value), property.data_type == "string");
    let each = |rule: &str, holds: &dyn Fn(&Value) -> bool| match elements.iter().find(|element| !holds(element)) {
        Some(element) => Err(format!("{element} {rule}")),
        None => Ok(()),
    };
    if let Some(pattern) = &property.pattern {
        fits("pattern", is_text)?;
        let regex = Regex::new(pattern).map_err(|error| format!("`pattern` is no regular expression: {error}"))?;
        each(&format!("does not match `{pattern}`"), &|it| it.as_str().is_some_and(|it| regex.is_match(it)))?;
    }
    if let Some(format) = &property.format {
        fits("format", is_text)?;
        let has_format = format_checker(format);
        each(&format!("is not in the format {format}"), &|it| it.as_str().is_some_and(&has_format))?;
    }
    if !property.r#enum.is_empty() {
        fits("enum", property.data_type != "boolean")?;
        let allowed: Vec<_> = property.r#enum.iter().filter_map(|it| scalar(&property.data_type, it)).collect();
        let allowed: Vec<_> = allowed.iter().map(identity).collect();
        each(&format!("is not one of {}", property.r#enum.join(", ")), &|it| allowed.contains(&identity(it)))?;
    }
    let mut seen = std::collections::HashSet::new();
    match elements.iter().find(|element| property.unique_items && !seen.insert(identity(element))) {
        Some(element) => Err(format!("{element} comes twice")),
        None => Ok(()),
    }
}

fn check_bounds(property: &Property, value: &Value) -> Result<(), String> {
    let within = |what: &str, found: f64, least: Option<f64>, most: Option<f64>| match (least, most) {
        (Some(least), _) if found < least => Err(format!("the {what} {found} is below the minimum {least}")),
        (_, Some(most)) if found > most => Err(format!("the {what} {found} is above the maximum {most}")),
        _ => Ok(()),
    };
    let (shortest, longest) = (property.min_length.map(|it| it as f64), property.max_length.map(|it| it as f64));
    match value {
        Value::String(text) => within("length", text.len() as f64, shortest, longest),
        Value::Array(_) | Value::Object(_) => within("length", elements(value).len() as f64, shortest, longest),
        _ => {
            fits("minLength", shortest.is_none()).and(fits("maxLength", longest.is_none()))?;
            value.as_f64().map_or(Ok(()), |number| within("value", number, property.minimum, property.maximum))
        }
    }
}

fn fits(rule: &str, is_fit: bool) -> Result<(), String> {
    if is_fit { Ok(()) } else { Err(format!("`{rule}` does not apply to a setting of this type")) }
}

fn scalar(data_type: &str, text: &str) -> Option<Value> {
    match data_type {
        "integer" => text.parse::<i64>().ok().map(Value::from),
        "float" => text.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from),
        "boolean" => parse_bool(text).map(Value::from),
        _ => Some(text.into()),
    }
}

fn elements(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        scalar => vec![scalar],
    }
}

/// What equal elements have in common: `1` and `1.0` are one number.
fn identity(element: &Value) -> String {
    element.as_f64().filter(|_| element.is_f64()).map_or_else(|| element.to_string(), |number| number.to_string())
}

/// As in JSON Schema, a format that is not known allows anything.
fn format_checker(format: &str) -> Box<dyn Fn(&str) -> bool> {
    const HOST: &str = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*";
    let like = |pattern: &str| -> Box<dyn Fn(&str) -> bool> {
        let regex = Regex::new(&format!("(?i)^(?:{pattern})$")).expect("the patterns below are valid");
        Box::new(move |text| regex.is_match(text))
    };
    match format {
        "duration" => Box::new(|text| duration::parse(text).is_ok()),
        "date" => Box::new(|text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok()),
        "date-time" => Box::new(|text| text.parse::<jiff::Timestamp>().is_ok()),
        "time" => like(r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(z|[+-][0-9]{2}:[0-9]{2})?"),
        "ipv4" => Box::new(|text| text.parse::<Ipv4Addr>().is_ok()),
        "ipv6" => Box::new(|text| text.parse::<Ipv6Addr>().is_ok()),
        "regex" => Box::new(|text| Regex::new(text).is_ok()),
        "hostname" => like(HOST),
        "email" | "idn-email" => like(r"[^\s@]+@[^\s@]+"),
        "uri" | "iri" => like(r"[a-z][a-z0-9+.-]*:[^\s\\]*"),
        "uri-reference" | "iri-reference" | "uri-template" => like(r"[^\s\\]*"),
        "uuid" => like("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        "json-pointer" => like("(/([^~/]|~[01])*)*"),
        "relative-json-pointer" => like("(0|[1-9][0-9]*)(#|(/([^~/]|~[01])*)*)"),
        _ => Box::new(|_| true),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_lets_one_value_through_and_names_the_fault_of_another() {
        let table = [
            ("scalar integer", json!({}), "-3", "3.5", "no scalar of type integer"),
            ("scalar float", json!({}), "1e3", "NaN", "no scalar of type float"),
            ("scalar boolean", json!({}), "T", "yes", "no scalar"),
            ("array integer", json!({}), "[1]", r#"["1"]"#, "no array"),
            ("map string", json!({}), "{}", "[]", "no map"),
            ("scalar integer", json!({"maximum": 5}), "5", "6", "above the maximum 5"),
            ("scalar float", json!({"minimum": 0.5}), "0.5", "0.25", "below the minimum 0.5"),
            ("scalar string", json!({"maxLength": 2}), "é", "éa", "length 3"),
            ("map boolean", json!({"minLength": 1}), r#"{"a":true}"#, "{}", "length 0"),
            ("array string", json!({"pattern": "b+"}), r#"["abc"]"#, r#"["b","c"]"#, r#""c" does not match"#),
            ("map string", json!({"format": "uri"}), r#"{"a":"https://a/b"}"#, r#"{"a":"b"}"#, "format uri"),
            ("scalar string", json!({"format": "duration"}), "1h30m", "1d", "format duration"),
            ("array float", json!({"enum": ["1", "2.5"]}), "[1, 1.0, 2.5]", "[2]", "not one of 1, 2.5"),
            ("map float", json!({"uniqueItems": true}), r#"{"a":1,"b":2}"#, r#"{"a":1,"b":1.0}"#, "twice"),
            ("scalar integer", json!({"required": true, "default": "1"}), "0", "", "no scalar"),
        ];
        for (types, rules, good, bad, fault) in table {
            let property = property(types, rules);
            assert_eq!(check(&property, good), Ok(()), "{types} {good}");
            assert!(check(&property, bad).unwrap_err().contains(fault), "{types} {bad}");
        }
    }

    #[test]
    fn a_rule_on_a_type_that_it_does_not_fit_allows_nothing() {
        for rules in [json!({"minLength": 0}), json!({"pattern": ""}), json!({"format": "a"}), json!({"enum": ["1"]})] {
            assert!(check(&property("scalar boolean", rules), "1").unwrap_err().contains("does not apply"));
        }
    }

    #[test]
    fn every_format_has_a_value() {
        let table = "date 2027-03-02,date-time 2027-03-02T08:00:00Z,time 08:00:00+01:00,ipv4 192.0.2.1,ipv6 ::1,\
            regex a+,hostname a.example,email a@b,uri-reference ../a,uuid 00000000-0000-0000-0000-00000000000A,\
            json-pointer /a/~0,relative-json-pointer 1/a";
        for (format, good) in table.split(',').filter_map(|row| row.split_once(' ')) {
            assert!(format_checker(format)(good) && !format_checker(format)("( "), "{format}");
        }
    }

    fn property(types: &str, rules: Value) -> Property {
        let (value_type, data_type) = types.split_once(' ').map(|(a, b)| (a.into(), b.into())).unwrap();
        Property { value_type, data_type, ..serde_json::from_value(rules).unwrap() }
    }
}
