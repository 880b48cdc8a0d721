//! Writes down for the Helm chart what the code declares: each role's rules, and the flags of `run`.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use clap::{CommandFactory as _, ValueEnum as _};

use super::*;
use crate::reference::keep_current;

const HEADING: &str = "\
# Generated from the code by `make reference`.
#
# `rules` is by role, then by the feature that needs them, then by where they hold: in the whole CLUSTER, in the
# RELEASE's namespace, in that of LABS, or in another.
";

/// Every role's rights when `components` are on.
fn roles(components: &[Component], labs_run_terraform: bool) -> BTreeMap<&'static str, Rights> {
    let labs = Reach { labs_namespace: "LABS".to_owned(), labs_run_terraform };
    let [(_, view), (_, edit)] = user_rights(components);
    let mut roles = BTreeMap::from_iter(accounts(components, "RELEASE", &labs));
    roles.extend(job_accounts(components, "RELEASE", &labs));
    roles.extend([("roadstead-view", view), ("roadstead-edit", edit)]);
    if components.contains(&Component::Queue) {
        roles.insert(LIVE_ROLE, roadstead_queue::live::user_rights());
    }
    if components.contains(&Component::Offload) {
        roles.extend(host::roles());
    }
    roles
}

/// The rules of `rights` by place, each on one line.
fn lines(rights: &Rights) -> Vec<(String, String)> {
    let places = rights.namespaced.iter().map(|(namespace, rules)| (namespace.as_str(), rules));
    let places = [("CLUSTER", &rights.cluster)].into_iter().chain(places);
    places.flat_map(|(place, rules)| rules.iter().map(|rule| (place.to_owned(), json!(rule).to_string()))).collect()
}

#[test]
fn the_charts_facts_are_current() {
    let (none, base) = (BTreeMap::new(), roles(&[], false));
    let mut features = vec![("always".to_owned(), base.clone(), none.clone())];
    for &component in Component::value_variants() {
        let name = component.to_possible_value().unwrap().get_name().to_owned();
        features.push((name, roles(&[component], false), base.clone()));
    }
    features.push(("terraform".to_owned(), roles(&[Component::Labs], true), roles(&[Component::Labs], false)));
    features.push(("observe".to_owned(), [(ACCOUNT, controller::observer_rights("RELEASE"))].into(), none));

    let mut tree = BTreeMap::<_, BTreeMap<_, BTreeMap<_, Vec<_>>>>::new();
    for (feature, with, without) in features {
        for (role, rights) in with {
            let given = without.get(role).map(lines).unwrap_or_default();
            for (place, rule) in lines(&rights).into_iter().filter(|line| !given.contains(line)) {
                tree.entry(role).or_default().entry(feature.clone()).or_default().entry(place).or_default().push(rule);
            }
        }
    }

    let mut text = format!("{HEADING}rules:\n");
    for (role, features) in tree {
        writeln!(text, "  {role}:").unwrap();
        for (feature, places) in features {
            writeln!(text, "    {feature}:").unwrap();
            for (place, rules) in places {
                writeln!(text, "      {place}:\n        - {}", rules.join("\n        - ")).unwrap();
            }
        }
    }
    writeln!(text, "priorityClass: {}", roadstead_fleet::hold::priority_class()).unwrap();
    let command = controller::Settings::command();
    let flags = Vec::from_iter(command.get_arguments().filter_map(|flag| flag.get_long()));
    writeln!(text, "flags:\n  - {}", flags.join("\n  - ")).unwrap();
    keep_current("deploy/chart/files/generated.yaml", &text);
}
