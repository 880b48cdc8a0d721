//! The reference of the command line, from clap's definition of it.

use clap::{Arg, Command, CommandFactory as _};

use super::{NOTICE, code_list, keep_current, sentences, table};

const HEADER: [&str; 3] = ["Argument", "Default", "Meaning"];

/// A flag that this many commands have, word for word, is described once, unless another of its name is.
const SHARED_BY: usize = 5;

type Row = [String; 3];

// Without the feature there are fewer commands.
#[test]
#[cfg_attr(not(feature = "sandbox"), ignore)]
fn the_page_is_current() {
    keep_current("docs/reference/cli.md", &page());
}

fn page() -> String {
    let commands = leaves(&definition());
    let rows = Vec::from_iter(commands.iter().flat_map(|command| arguments(command).map(|it| row(command, it))));
    let mut shared = Vec::<Row>::new();
    for row in &rows {
        if shared.iter().all(|other| other[0] != row[0])
            && rows.iter().filter(|other| *other == row).count() >= SHARED_BY
        {
            shared.push(row.clone());
        }
    }
    let index = commands.iter().map(|command| {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        [format!("[`{}`](#{})", name(command), name(command).replace(' ', "-")), about]
    });
    let sections = String::from_iter(commands.iter().map(|command| section(command, &shared)));
    format!(
        "{NOTICE}\n\n# The command line\n\n\
         [Commands](../commands.md) explains the output and the exit status. Each flag of `run` is also a variable:\n\
         `--start-timeout` is `ROADSTEAD_START_TIMEOUT`.\n{}\n## Shared flags\n{}{sections}",
        table(["Command", "Does"], index),
        table(HEADER, shared),
    )
}

/// The whole command line, as clap completes it before parsing.
pub fn definition() -> Command {
    let mut root = crate::Command::command();
    root.build();
    root
}

/// The commands that have none below them.
pub fn leaves(command: &Command) -> Vec<Command> {
    if !command.has_subcommands() {
        return vec![command.clone()];
    }
    command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help").flat_map(leaves).collect()
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap().trim_start_matches("roadstead ")
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_id() != "help")
}

fn section(command: &Command, shared: &[Row]) -> String {
    let usage = command.clone().render_usage().to_string();
    let usage = Vec::from_iter(usage.trim_start_matches("Usage:").lines().map(str::trim)).join("\n");
    let mut text = format!("\n## {}\n\n```text\n{usage}\n```\n", name(command));
    // The first paragraph is in the index.
    if let Some((_, more)) = command.get_long_about().map(ToString::to_string).unwrap_or_default().split_once("\n\n") {
        text += &format!("\n{more}\n");
    }
    let (common, own): (Vec<_>, Vec<_>) = arguments(command).partition(|it| shared.contains(&row(command, it)));
    if !common.is_empty() {
        let flags = code_list(common.iter().map(|flag| format!("--{}", flag.get_long().unwrap())));
        text += &format!("\n[Shared](#shared-flags): {flags}.\n");
    }
    let mut headings = vec![None];
    for heading in own.iter().map(|argument| argument.get_help_heading()) {
        if !headings.contains(&heading) {
            headings.push(heading);
        }
    }
    for heading in headings {
        text.extend(heading.map(|heading| format!("\n**{heading}**\n")));
        let under = own.iter().filter(|argument| argument.get_help_heading() == heading);
        text += &table(HEADER, under.map(|argument| row(command, argument)));
    }
    text
}

fn row(command: &Command, argument: &Arg) -> Row {
    let takes_values = argument.get_action().takes_values();
    let help = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    let mut paragraphs = Vec::from_iter(help.split("\n\n").map(str::to_owned));
    let given = argument.get_default_values().iter().filter(|_| takes_values).map(|value| value.to_string_lossy());
    let mut default = code_list(given);
    // A default that is no plain value is told at the end of the help.
    if let Some((meaning, told)) = paragraphs[0].strip_suffix(']').and_then(|text| text.rsplit_once(" [default")) {
        (paragraphs[0], default) = (meaning.to_owned(), told.trim_start_matches([':', ' ']).to_owned());
    }
    let values = argument.get_possible_values();
    if takes_values && !values.is_empty() && !argument.is_hide_possible_values_set() {
        let shown = values.iter().filter(|value| !value.is_hide_set());
        paragraphs.push(format!("Values: {}", code_list(shown.map(|value| value.get_name()))));
    }
    let variable = argument.get_env().filter(|_| name(command) != "run");
    paragraphs.extend(variable.map(|variable| format!("Also `{}`", variable.display())));

    let short = argument.get_short().filter(|_| argument.get_long().is_some()).map(|letter| format!("-{letter}"));
    let spelling = argument.to_string().replace(['<', '>'], "");
    [code_list(short.into_iter().chain([spelling])), default, sentences(paragraphs)]
}
