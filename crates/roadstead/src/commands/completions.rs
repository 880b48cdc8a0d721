//! `roadstead completions`: a script that completes commands, flags and their values in a shell.

use clap_complete::Shell;

use crate::output;

/// The arguments of `roadstead completions`.
#[derive(clap::Args)]
#[command(after_help = "To try it in bash: source <(roadstead completions bash)")]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

/// Prints the script for `command`, which is the whole command line.
pub fn run(args: &Args, mut command: clap::Command) -> anyhow::Result<()> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "roadstead", &mut script);
    output::print(script)
}
