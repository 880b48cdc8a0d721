use roadstead_api::hobbyfarm::{ScenarioSpec, Step, encode};
use roadstead_labs_content::folder::{Files, MOST_STEPS};

use crate::files;

const SETTINGS: &str = "virtualmachines: [{server: ubuntu}]
vm_tasks:
- vm_name: server
  tasks:
  - name: started
    command: pgrep nginx
    return_type: Return_Code
";

/// Asserts that there is one finding, which starts with `expected`, or none if that is empty.
#[track_caller]
fn check(files: &Files, file: &str, expected: &str) {
    let found: Vec<_> = roadstead_labs_content::lint(files).findings.iter().map(ToString::to_string).collect();
    let is_expected = found.iter().all(|it| it.starts_with(&format!("{file}:{expected}")));
    assert!(is_expected && found.len() == usize::from(!expected.is_empty()), "{expected}: {found:#?}");
}

#[test]
fn settings_are_checked_by_line() {
    let matching = |pattern: &str| format!("Match_Regex\n    expected_output_value: {pattern}");
    let table = [
        ("", "id: ''\nsteps: null\ntags:\nname: 101\n", ""),
        ("", "pausable: true", "8: warning: unknown key `pausable`; did you mean `pauseable`?"),
        ("", "pauseable: perhaps", "8: error: bad YAML"),
        ("", "name: a: b", "8: error: bad YAML"),
        ("", "name: a\nname: b", "9: error: bad YAML"),
        ("", "keepalive_duration: 10", "8: error: `keepalive_duration`: \"10\" is not a duration"),
        ("", "pause_duration: 0s", "8: error: `pause_duration` is zero"),
        ("", "steps: [{title: a}]", "8: warning: `steps` is ignored"),
        ("", "spec: {}", "8: error: this is a manifest"),
        ("ubuntu}", "ubuntu}, {Server: a}", "1: error: there is another machine called `Server`"),
        ("ubuntu", "''", "1: error: the machine `server` has no template"),
        ("name: server", "name: sever", "3: error: unknown machine `sever`; did you mean `server`?"),
        ("pgrep nginx", "''", "6: error: the task has no `command`"),
        ("Return_Code", "return_code", "7: error: unknown return type `return_code`; did you mean `Return_Code`?"),
        ("Return_Code", &matching("("), "8: error: bad regular expression: unclosed group"),
        ("Return_Code", &matching("a{99999}"), "8: error: bad regular expression: Compiled regex exceeds size limit"),
        ("Return_Code", &matching(&"a".repeat(5000)), "8: error: bad regular expression: it is longer than 4096"),
        ("Return_Code", "Return_Text\n    expected_output_value: |\n      a", "8: warning: output is compared without"),
        ("", "    expected_return_code: 256", "8: error: an exit code"),
        ("", "    descripton: a", "8: warning: unknown key `descripton`; did you mean `description`?"),
        ("", "  - {name: started, command: a, return_type: Return_Code}", "8: error: the machine has another task"),
        (
            "",
            "- {vm_name: SERVER, tasks: [{name: started, command: a, return_type: Return_Code}]}",
            "8: error: the machine has another task",
        ),
        ("ubuntu}", "ubuntu,\n  Server: a}", "2: error: there is another machine called `Server`"),
    ];
    for (old, new, expected) in table {
        let settings = if old.is_empty() { format!("{SETTINGS}{new}") } else { SETTINGS.replace(old, new) };
        check(&files(&[("scenario.yml", &settings), ("content/a.md", "a")]), "scenario.yml", expected);
    }
}

#[test]
fn steps_are_checked_by_line() {
    let table = [
        ("```ctr:Server:2\necho ${vminfo:SERVER:public_ip} ${session} ${HOME}\n```", ""),
        ("> - ```verifyTask:server:started\n>   ```\n\n```\n~~~~\n```\n```yaml:a.yaml\n```", ""),
        ("+++\ntitle = Hello\n+++\na", "2: error: bad TOML"),
        ("+++\ntitle = 'a'\nweight = 'b'\n+++\na", "3: error: bad TOML"),
        ("\n+++\ntitle = 'a'\na", "2: error: the front matter has no closing"),
        ("+++\n\nwieght = 1\n+++\na", "3: warning: unknown key `wieght`; did you mean `weight`?"),
        ("---\ntitle: a\n---\na", "1: warning: this is shown as text"),
        ("+++\n+++\n", "1: warning: the step has no text"),
        ("+++\n+++\n\n\na\n```ctr:db\n```", "6: error: unknown machine `db`; choose from `server`"),
        ("```hidden:Answer\na\n\n~~~ctr:db\n~~~\n```", "4: error: unknown machine `db`"),
        ("```ctr\n```", "1: error: write `ctr` as"),
        ("```file:/etc/a:server\n```", "1: error: write `file:/etc/a:server` as"),
        ("```crt:server\n```", "1: warning: `crt` is shown as plain code; did you mean `ctr`?"),
        ("```verifyTask:server:startd\n```", "1: error: unknown task `startd`; did you mean `started`?"),
        ("a\n${vminfo:server:publicip}", "2: error: unknown field `publicip`; did you mean `public_ip`?"),
        ("${vminfo:db:public_ip}", "1: error: unknown machine `db`"),
        ("${vminfo:server}", "1: error: write the variable as"),
        ("a\n\n```ctr:server\necho `date`", "3: error: this block is never closed"),
        ("```ctr:server\na\n\n```ctr:server\nb\n```", "1: error: this block is not closed before the one on line 4"),
        ("```note:warning\na\n```", "1: warning: unknown note type `warning`"),
        ("```quiz:Q:2\n-$title-: A\n- a:(x)\n- b:()\n---\n-$validation-: none\n- a:()\n```", ""),
        (
            "```quiz:Q\n-$title-: A\n- a:(x)\n---\n-$title-: B\n- a:()\n```",
            "5: error: the question has no right answer",
        ),
        ("```quiz:Q\n-$type-: radio\n- a:(x)\n- b:(x)\n```", "2: error: a `radio` question"),
        ("```quiz:Q\n-$title-: A\n- a:(x)\n- b (x)\n```", "4: warning: this answer counts as wrong"),
        ("```quiz:Q: two\n- a:(x)\n```", "1: error: write `quiz:Q: two` as"),
    ];
    for (step, expected) in table {
        check(&files(&[("scenario.yml", SETTINGS), ("content/a.md", step)]), "content/a.md", expected);
    }
}

#[test]
fn the_folder_is_checked_as_a_whole() {
    let (settings, step) = (("scenario.yml", "course_machines: [db]"), ("content/2.md", "```ctr:db\n```"));
    check(&files(&[settings, step]), "", "");
    check(&files(&[step]), "scenario.yml", "1: error: there is no such file");
    check(&files(&[settings]), "scenario.yml", "1: error: there are no steps");
    check(&files(&[settings, step, ("scenario.yaml", "")]), "scenario.yaml", "1: error: there is a `scenario.yml` too");
    check(&files(&[settings, step, ("content/10.md", "a")]), "content/10.md", "1: warning: this step comes before");
    check(
        &files(&[settings, ("content/a.md", &"a".repeat(1 << 20))]),
        "scenario.yml",
        "1: error: the scenario has 1025",
    );
    let mut latin = files(&[settings]);
    latin.insert("content/a.md".into(), b"a\ncaf\xe9".to_vec());
    check(&latin, "content/a.md", "2: error: this is not UTF-8");
}

#[test]
fn a_spec_is_checked_by_step_unless_it_has_too_many() {
    for (steps, place, message) in [
        (1, Some((0, 2)), "unknown machine `db`; choose from `Server`"),
        (MOST_STEPS, Some((MOST_STEPS - 1, 2)), "unknown machine `db`; choose from `Server`"),
        (MOST_STEPS + 1, None, "the scenario has 501 steps, and the most is 500"),
    ] {
        let step = |text| Step { content: encode(text), ..Step::default() };
        let steps = [vec![step("${vminfo:SERVER:id}"); steps - 1], vec![step("a\n${vminfo:db:id}")]].concat();
        let virtualmachines = vec![[("Server".to_owned(), "ubuntu".to_owned())].into()];
        let remarks = roadstead_labs_content::lint_spec(&ScenarioSpec { steps, virtualmachines, ..Default::default() });
        assert_eq!(
            Vec::from_iter(remarks.unwrap().into_iter().map(|it| (it.place, it.message))),
            [(place, message.into())]
        );
    }
}
