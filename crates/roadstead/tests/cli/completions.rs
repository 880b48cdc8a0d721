//! `roadstead completions`.

use std::{fs, io};

use anyhow::Result;
use tokio::process::Command;

use crate::{roadstead, run};

/// Loads the script in the file `$0`, and prints what Tab would offer for the last of the arguments.
const TAB: &str = r#"source "$0"
read -r _ function _ < <(complete -p roadstead | grep -o -- '-F .*')
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"$function" roadstead "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo -n "${COMPREPLY[*]}""#;

#[tokio::test]
async fn bash_completes_commands_flags_and_values() -> Result<()> {
    let script = tempfile::NamedTempFile::new()?;
    fs::write(&script, run(&mut roadstead("completions bash"), "").await?.success())?;
    for (typed, offered) in [
        ("roadstead cal", "calendar"),
        ("roadstead submit --time-l", "--time-limit"),
        ("roadstead schedule ne", "next"),
        ("roadstead jobs --output y", "yaml"),
    ] {
        let output = Command::new("bash").args(["-c", TAB]).arg(script.path()).args(typed.split(' ')).output().await?;
        assert_eq!(String::from_utf8(output.stderr)?, "", "{typed}");
        assert_eq!(String::from_utf8(output.stdout)?, offered, "{typed}");
    }
    Ok(())
}

#[tokio::test]
async fn each_shell_gets_its_own_script_and_another_is_refused() -> Result<()> {
    for (shell, mark) in [("zsh", "#compdef roadstead"), ("fish", "complete -c roadstead")] {
        assert!(run(&mut roadstead(&format!("completions {shell}")), "").await?.success().contains(mark), "{shell}");
    }
    run(&mut roadstead("completions tcsh"), "").await?.refusal("possible values: bash");
    Ok(())
}

#[tokio::test]
async fn a_reader_that_has_left_is_no_error() -> Result<()> {
    let (reader, writer) = io::pipe()?;
    drop(reader);
    let output = roadstead("completions bash").stdout(writer).spawn()?.wait_with_output().await?;
    assert_eq!((output.status.code(), String::from_utf8(output.stderr)?.as_str()), (Some(0), ""));
    Ok(())
}
