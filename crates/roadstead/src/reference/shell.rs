//! As much of the shell's syntax as it takes to find the commands in an example.

use std::mem::take;

/// What may stand before a program's name.
const LEADERS: [&str; 4] = ["sudo", "exec", "time", "ProxyCommand"];

/// What a block of a page gives to a shell: all of a script, and of a transcript what follows its prompts.
pub fn script(language: &str, block: &str) -> String {
    let block = block.replace("\\\n", " ");
    if ["sh", "bash", "ssh-config"].contains(&language) {
        return block;
    }
    let prompted = block.lines().filter_map(|line| line.split_once("$ "));
    let typed = prompted.filter(|(prompt, _)| prompt.chars().all(char::is_alphanumeric)).map(|(_, typed)| typed);
    Vec::from_iter(typed).join("\n")
}

/// The words of each command in a script, from the program's name on. Those in `$(...)` and after `--` count too.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    let inner = script.split("$(").skip(1).filter_map(|rest| rest.split(')').next());
    let mut commands = Vec::<Vec<String>>::new();
    for words in [script].into_iter().chain(inner).flat_map(split) {
        let is_leader = |word: &&String| LEADERS.contains(&word.as_str()) || word.contains('=');
        let start = words.iter().take_while(is_leader).count();
        let nested = words.iter().position(|word| word == "--").map(|position| position + 1);
        commands.extend([start].into_iter().chain(nested).map(|start| words[start..].to_vec()));
    }
    commands.retain(|words| !words.is_empty());
    commands
}

/// Splits at operators and spaces, drops comments and redirections, and takes off quotes.
fn split(script: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), None::<String>);
    let (mut characters, mut is_redirected) = (script.chars().chain(['\n']).peekable(), false);
    while let Some(character) = characters.next() {
        match character {
            '\'' | '"' => word.get_or_insert_default().extend(characters.by_ref().take_while(|it| *it != character)),
            '#' if word.is_none() => while characters.next_if(|it| *it != '\n').is_some() {},
            '<' | '>' => {
                // What is before it in the word is a descriptor's number.
                (word, is_redirected) = (None, true);
                characters.next_if_eq(&'&');
            }
            ' ' | '\n' | ';' | '|' | '&' => {
                words.extend(word.take().filter(|_| !take(&mut is_redirected)));
                commands.extend((character != ' ').then(|| take(&mut words)));
            }
            _ => word.get_or_insert_default().push(character),
        }
    }
    commands
}

#[test]
fn commands_are_found_wherever_a_shell_would_run_them() {
    let transcript =
        "ada$ A=1 one 'a b' \\\n  c >> out 2>&1 | two -- three & # four\nfive $ six\n$ eval \"$(seven x)\"\n";
    let found = Vec::from_iter(commands(&script("console", transcript)).iter().map(|words| words.join(",")));
    assert_eq!(found, ["one,a b,c", "two,--,three", "three", "eval,$(seven x)", "seven,x"]);
}
