//! A shell that lasts from block to block, made of commands that each run on their own.
//!
//! The shell stays on the machine and reads from a named pipe. So its folder, variables, functions and background jobs
//! carry over, as in a learner's terminal. It has no keyboard: a command that asks for input reads the end of a file.

/// Starts the shell, and prints what [`Terminal::opened`] reads.
///
/// The shell is interactive so that it reads the user's rc file and outlives a syntax error. Each answer is a line in
/// the pipe `done`, which the keeper holds open so that no writer waits. The keeper starts a new shell after an `exit`.
pub const OPEN: &str = r#"set -e
dir=$(mktemp -d)
mkfifo "$dir/in" "$dir/done"
keeper='exec 8<>"$1/in" 9<>"$1/done"
while [ -p "$1/in" ]; do "$2" -i <&8 8<&- 9<&-; status=$?; [ -e "$1/busy" ] && rm "$1/busy" && echo $status >&9; done'
$(command -v setsid) sh -c "$keeper" keeper "$dir" "$(command -v bash || echo sh)" </dev/null >/dev/null 2>&1 &
echo "$dir""#;

/// How much of the end of a block's output is kept.
const MOST_OUTPUT: usize = 16 << 10;

/// A shell on one machine.
#[derive(Clone, Debug)]
pub struct Terminal {
    dir: String,
}

impl Terminal {
    /// The shell that [`OPEN`] started, by what that printed.
    pub fn opened(output: &str) -> Option<Self> {
        let is_plain = |line: &str| line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
        let dir = output.lines().rev().find(|line| line.starts_with('/') && is_plain(line))?;
        Some(Self { dir: dir.to_owned() })
    }

    /// The command that types `text`, waits, and prints the output.
    ///
    /// It exits as the first command that failed did. A shell with no `ERR` trap can tell only of the last.
    pub fn enter(&self, text: &str) -> String {
        let (dir, text) = (&self.dir, quote(text));
        let line = quote(&format!(
            "_failed=; command trap '_failed=${{_failed:-$?}}' ERR; \
             command . {dir}/block </dev/null >>{dir}/out 2>&1; _failed=${{_failed:-$?}}; \
             command rm -f {dir}/busy; echo $_failed >>{dir}/done"
        ));
        // `done` is opened first. If the block ends the keeper, opening it afterwards could wait for ever.
        format!(
            "cd {dir} && printf '%s\\n' {text} >block && : >out && : >busy && \
             {{ printf '%s\\n' {line} >in && read -r code; }} <done && tail -c {MOST_OUTPUT} out && exit \"$code\""
        )
    }

    /// The command that prints what the last block has printed so far.
    pub fn output(&self) -> String {
        format!("tail -c {MOST_OUTPUT} {}/out", self.dir)
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
