use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use roadstead_api::hobbyfarm::VirtualMachine;
use roadstead_labs_content::play::{self, Deed};
use roadstead_labs_content::terminal::{OPEN, Terminal};
use roadstead_labs_content::variables::Values;

use crate::{files, sound};

#[test]
fn blocks_are_played_in_order_and_each_task_where_its_button_is() {
    let settings = "virtualmachines: [{A: t}]\nvm_tasks:\n- vm_name: A\n  tasks:
  - {name: one, command: a, return_type: Return_Code}\n  - {name: two, command: b, return_type: Return_Code}";
    let step = "```ctr:A\ncd /\nls\n```\n<!-- lab test: skip -->\n```ctr:a\ntop\n```\n\
                ```hidden:Answer\n~~~file:sh:f:a\nEND_OF_FILE\n~~~\n```\n```verifyTask:a:two\n```\n```sh\nls\n```";
    let scenes = play::scenes(&sound(&files(&[("scenario.yml", settings), ("content/s", step)])));
    let played = scenes.iter().flat_map(|scene| &scene.actions).map(|action| match &action.deed {
        Deed::Type(text) => format!("{} {}: {text}", action.place, action.machine),
        Deed::Check(task) => format!("{} check {}", action.place, task.name),
        Deed::Skip => format!("{} skip", action.place),
    });
    let expected = [
        "content/s:1 a: cd /\nls",
        "content/s:6 skip",
        "content/s:10 a: cat << END_OF_FILEEND_OF_FILE > f\nEND_OF_FILE\nEND_OF_FILEEND_OF_FILE",
        "content/s:14 check two",
        "scenario.yml:5 check one",
    ];
    assert_eq!(Vec::from_iter(played), expected);
}

#[test]
fn known_variables_are_filled_in() {
    let mut machine = VirtualMachine::default();
    machine.status.public_ip = "192.0.2.1".into();
    let values = Values { session: "ss-1".into(), machines: [("a".to_owned(), machine)].into() };
    let filled = values.fill("${session} ${vminfo:A:public_ip} ${vminfo:b:id} ${HOME}");
    assert_eq!(filled, "ss-1 192.0.2.1 ${vminfo:b:id} ${HOME}");
}

/// This host, as a machine whose only shell is one program.
struct Machine(tempfile::TempDir);

impl Machine {
    fn with(shell: &str, name: &str) -> Option<Self> {
        let find = |name| ["/usr/bin", "/bin"].iter().map(|it| Path::new(it).join(name)).find(|it| it.exists());
        let (shell, home) = (find(shell)?, tempfile::tempdir().ok()?);
        for tool in ["mktemp", "mkfifo", "setsid", "rm", "tail", "cat"] {
            symlink(find(tool)?, home.path().join(tool)).ok()?;
        }
        symlink(&shell, home.path().join("sh")).ok()?;
        let _ = symlink(&shell, home.path().join(name));
        Some(Self(home))
    }

    fn run(&self, command: &str) -> (Option<i32>, String) {
        let home = self.0.path();
        let mut shell = Command::new(home.join("sh"));
        shell.args(["-c", command]).current_dir(home).env_clear().envs(["PATH", "HOME", "TMPDIR"].map(|it| (it, home)));
        let output = shell.output().expect("the shell was found");
        (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// A terminal that leaves no shell behind.
struct Open<'a>(&'a Machine, Terminal);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.run(&self.1.enter("rm \"$HOME\"/tmp.*/in; exit"));
    }
}

#[test]
fn a_terminal_keeps_its_state_in_every_shell() {
    for (shell, name, has_trap) in [("bash", "bash", true), ("busybox", "sh", true), ("dash", "sh", false)] {
        let Some(machine) = Machine::with(shell, name) else {
            eprintln!("skipped: there is no {shell}");
            continue;
        };
        let terminal = Open(&machine, Terminal::opened(&machine.run(OPEN).1).unwrap());
        let table = [
            ("cd /usr; export A=\"it's\"; b=2\nf() { echo $A $b $PWD; }", 0, ""),
            ("f; cat; echo err >&2", 0, "it's 2 /usr\nerr\n"),
            ("cat << END\n$b\nEND", 0, "2\n"),
            ("false || true\n(exit 3)", 3, ""),
            ("(exit 4)\necho on", if has_trap { 4 } else { 0 }, "on\n"),
            ("if then", 2, "*"),
            ("test $b = 2 && exit 5", 5, "*"),
            ("echo new $b", 0, "new\n"),
        ];
        for (text, code, output) in table {
            let ran = machine.run(&terminal.1.enter(text));
            assert!(ran.0 == Some(code) && (ran.1 == output || output == "*"), "{shell}: {text}: {ran:?}");
        }
    }
}
