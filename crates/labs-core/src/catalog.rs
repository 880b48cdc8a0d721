//! Which scenarios a course has.

use std::sync::Arc;

use roadstead_api::hobbyfarm::{Course, Scenario};

use crate::{Meta as _, Records};

/// The names of a course's scenarios: its list, and then what its queries match, each once.
pub fn scenarios_of(records: &Records, course: &Course) -> Vec<String> {
    let all = if course.spec.categories.is_empty() { Vec::new() } else { records.scenarios.all() };
    expand(&course.spec.scenarios, &course.spec.categories, &all)
}

/// `listed`, and then those of `all` that each query matches, each once.
pub fn expand(listed: &[String], queries: &[String], all: &[Arc<Scenario>]) -> Vec<String> {
    let matched = queries.iter().flat_map(|query| all.iter().filter(|it| matches(query, &it.spec.categories)));
    let mut names: Vec<String> = Vec::new();
    for name in listed.iter().map(String::as_str).chain(matched.map(|scenario| scenario.name())) {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    names
}

/// A query is terms joined by `&`: `a` needs that category, and `!a` needs its absence.
fn matches(query: &str, categories: &[String]) -> bool {
    let has = |wanted: &str| categories.iter().any(|category| category == wanted.trim());
    query.split('&').all(|term| term.trim().strip_prefix('!').map_or_else(|| has(term), |unwanted| !has(unwanted)))
}

#[cfg(test)]
mod tests {
    use roadstead_api::hobbyfarm::ScenarioSpec;

    use super::*;

    #[test]
    fn the_list_comes_first_and_nothing_comes_twice() {
        let words = |text: &str| text.split_terminator(',').map(str::to_owned).collect::<Vec<_>>();
        let all = [("a", "linux"), ("b", "linux,hard"), ("c", "")].map(|(name, categories)| {
            Arc::new(Scenario::new(name, ScenarioSpec { categories: words(categories), ..ScenarioSpec::default() }))
        });
        let table = [("b", "linux", "b,a"), ("", "linux & !hard", "a"), ("", "hard,!hard", "b,a,c"), ("z", ",", "z")];
        for (listed, queries, expected) in table {
            assert_eq!(expand(&words(listed), &words(queries), &all), words(expected), "{queries}");
        }
    }
}
