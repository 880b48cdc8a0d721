//! Decides how a simulated pod behaves, from its annotations or else from a reading of its commands. Pure.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use crate::TimeScale;

/// On a simulated pod: how long it stays `Pending` once bound, as if its image were slow to pull.
pub const START_AFTER_ANNOTATION: &str = "sandbox.roadstead.dev/start-after";

/// On a simulated pod: how long its containers run, such as `500ms`, `2s` or `forever`.
pub const RUN_FOR_ANNOTATION: &str = "sandbox.roadstead.dev/run-for";

/// On a simulated pod: the code with which its containers exit.
pub const EXIT_CODE_ANNOTATION: &str = "sandbox.roadstead.dev/exit-code";

/// On a simulated pod: how long it takes to stop once deleted. Its grace period cuts that short.
pub const STOP_AFTER_ANNOTATION: &str = "sandbox.roadstead.dev/stop-after";

/// Longer than any sandbox lives.
const FOREVER: Duration = Duration::MAX;

/// How long a command with no `sleep` takes, and a pod takes to stop.
const MOMENT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    #[serde(default)]
    pub restart_policy: RestartPolicy,
    #[serde(default)]
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    pub name: String,
    pub image: String,
    command: Vec<String>,
    args: Vec<String>,
    restart_policy: Option<RestartPolicy>,
}

/// One run of a pod's init containers, or of its main containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Act {
    pub duration: Duration,
    pub exit_code: u8,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Script {
    pub start_after: Duration,
    /// The init containers, one after another, if there are any that end.
    pub init: Option<Act>,
    /// The main containers, which end together when the slowest does.
    pub main: Act,
    pub stop_after: Duration,
}

impl Script {
    /// The error says which annotation is wrong.
    pub fn read(spec: &Spec, annotations: &BTreeMap<String, String>, scale: TimeScale) -> Result<Self, String> {
        let duration = |key| annotation(annotations, key, "a duration such as `2s`, or `forever`", parse_duration);
        let exit_code = annotation(annotations, EXIT_CODE_ANNOTATION, "a number up to 255", |text| text.parse().ok())?;

        let ending =
            spec.init_containers.iter().filter(|container| container.restart_policy != Some(RestartPolicy::Always));
        let init = ending.map(|container| container.act(scale)).reduce(|before, next| match before.exit_code {
            0 => Act { duration: before.duration.saturating_add(next.duration), ..next },
            _ => before,
        });
        let acts = Vec::from_iter(spec.containers.iter().map(|container| container.act(scale)));
        let slowest = acts.iter().map(|act| act.duration).max().unwrap_or(MOMENT);
        let run_for = duration(RUN_FOR_ANNOTATION)?.unwrap_or(slowest);
        let main = Act {
            duration: if spec.restart_policy == RestartPolicy::Always { FOREVER } else { run_for },
            exit_code: exit_code.or_else(|| acts.iter().map(|act| act.exit_code).find(|code| *code != 0)).unwrap_or(0),
        };
        let start_after = duration(START_AFTER_ANNOTATION)?.unwrap_or_default();
        Ok(Self { start_after, init, main, stop_after: duration(STOP_AFTER_ANNOTATION)?.unwrap_or(MOMENT) })
    }
}

impl Container {
    /// Adds up the command's sleeps as far as its first `exit`. This is a glance at the words, not a shell.
    fn act(&self, scale: TimeScale) -> Act {
        let is_separator = |character: char| character.is_whitespace() || ";&|()'\"".contains(character);
        let words = self.command.iter().chain(&self.args).flat_map(|text| text.split(is_separator));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let (mut slept, mut exit_code) = (None::<Duration>, 0);
        for (word, next) in words.iter().zip(words.iter().skip(1)) {
            match (word.rsplit('/').next().unwrap_or(word), *next) {
                ("while", "true" | ":") | ("tail", "-f") => slept = Some(FOREVER),
                ("sleep", length) if let Some(length) = parse_duration(length) => {
                    slept = Some(slept.unwrap_or_default().saturating_add(length));
                }
                ("exit", code) if let Ok(code) = code.parse() => {
                    exit_code = code;
                    break;
                }
                _ => {}
            }
        }
        let duration = slept.map_or(MOMENT, |slept| if slept == FOREVER { slept } else { scale.shorten(slept) });
        Act { duration, exit_code }
    }
}

fn annotation<T>(
    annotations: &BTreeMap<String, String>,
    key: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let read = |text: &String| {
        parse(text.trim()).ok_or_else(|| format!("annotation `{key}` must be {expected}, not `{text:.40}`"))
    };
    annotations.get(key).map(read).transpose()
}

/// Reads what `sleep` accepts, and `ms` and `forever` besides.
fn parse_duration(text: &str) -> Option<Duration> {
    if ["forever", "infinity", "inf"].contains(&text) {
        return Some(FOREVER);
    }
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0), ("", 1.0)];
    let (number, seconds) = units.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    let seconds = number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * seconds;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(FOREVER))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(spec: Value, annotations: &[(&str, &str)]) -> Result<Script, String> {
        let annotations = annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Script::read(&serde_json::from_value(spec).unwrap(), &annotations, TimeScale::new(10.0).unwrap())
    }

    fn shell(script: &str) -> Value {
        json!({"command": ["sh", "-c"], "args": [script]})
    }

    fn batch(script: &str) -> Value {
        json!({"restartPolicy": "Never", "containers": [shell(script)]})
    }

    fn act(seconds: u64, exit_code: u8) -> Act {
        Act { duration: Duration::from_secs(seconds), exit_code }
    }

    #[test]
    fn a_command_gives_the_duration_and_the_exit_code() {
        let forever = Act { duration: FOREVER, exit_code: 0 };
        let at_once = Act { duration: MOMENT, exit_code: 0 };
        for (script, expected) in [
            ("echo hello", at_once),
            ("sleep $DELAY", at_once),
            ("sleep -5", at_once),
            ("/bin/sleep 30", act(3, 0)),
            ("sleep 10;echo half&&sleep 1m", act(7, 0)),
            ("sleep 20; exit 3; sleep 20", act(2, 3)),
            ("sleep infinity", forever),
            ("sleep 1e400", forever),
            ("while true; do sleep 1; done", forever),
            ("tail -f /dev/null", forever),
        ] {
            assert_eq!(read(batch(script), &[]).unwrap().main, expected, "{script}");
        }
    }

    #[test]
    fn annotations_win_over_the_command_and_are_not_scaled() {
        let annotations = [(RUN_FOR_ANNOTATION, "2s"), (EXIT_CODE_ANNOTATION, "0"), (STOP_AFTER_ANNOTATION, "500ms")];
        let script = read(batch("sleep 600; exit 1"), &annotations).unwrap();
        assert_eq!(
            script,
            Script { start_after: Duration::ZERO, init: None, main: act(2, 0), stop_after: Duration::from_millis(500) }
        );
    }

    #[test]
    fn a_bad_annotation_is_named() {
        for (key, value) in
            [(RUN_FOR_ANNOTATION, "soon"), (EXIT_CODE_ANNOTATION, "256"), (STOP_AFTER_ANNOTATION, "NaN")]
        {
            assert!(read(batch("true"), &[(key, value)]).unwrap_err().contains(key));
        }
    }

    #[test]
    fn init_containers_take_turns_and_sidecars_hold_nothing_up() {
        let sidecar = json!({"restartPolicy": "Always", "command": ["sleep", "infinity"]});
        let spec =
            json!({"initContainers": [shell("sleep 10"), sidecar, shell("sleep 20")], "containers": [shell("true")]});
        let script = read(spec, &[]).unwrap();
        assert_eq!((script.init, script.main.duration), (Some(act(3, 0)), FOREVER));
    }
}
