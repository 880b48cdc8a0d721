//! What to try while the demo stays up. The whole block can be pasted into a shell.

use std::env;
use std::path::Path;

use anyhow::Result;

use super::screen;
use super::shell::Shell;
use crate::output::shell_word;

const THINGS_TO_TRY: [(&str, &[&str]); 5] = [
    ("Run a gang of your own", &["roadstead submit -q teaching --image busybox --pods 3 --cpu 1 --follow -- hostname"]),
    (
        "Ask for more than any node has",
        &["roadstead submit -q teaching --image busybox --name huge --cpu 5", "roadstead why huge"],
    ),
    (
        "Borrow the other team's quota",
        &[
            "roadstead submit -q research --image busybox --name one --cpu 4 -- sleep 60",
            "roadstead submit -q research --image busybox --name two --cpu 4 -- sleep 60",
            "roadstead quota",
        ],
    ),
    ("Look inside a member", &["kubectl --context member-1 get jobs,pods,configmaps"]),
    (
        "Cut a member off until the hub notices, then let it back",
        &[
            "roadstead sandbox cut member-1",
            "kubectl wait membercluster/member-1 --for condition=Ready=False --timeout 2m",
            "roadstead cluster list",
            "roadstead sandbox heal member-1",
        ],
    ),
];

pub fn show(shell: &Shell<'_>) -> Result<()> {
    screen::heading("The fleet is still up. Try it from another terminal:")?;
    let mut setup = Vec::new();
    if let Some(folder) = shell.roadstead.parent().filter(|_| !is_on_path(shell.roadstead)) {
        setup.push(format!("export PATH={}:\"$PATH\"", shell_word(folder)));
    }
    let dir = shell.sandbox.dir();
    let is_default = roadstead_sandbox::default_dir().is_ok_and(|default| default == dir);
    let flag = if is_default { String::new() } else { format!(" --dir {}", shell_word(dir)) };
    setup.push(format!("eval \"$(roadstead sandbox env{flag})\""));
    screen::suggestion("Point roadstead and kubectl at the hub", &setup)?;
    THINGS_TO_TRY.iter().try_for_each(|(purpose, commands)| screen::suggestion(purpose, commands))
}

/// Whether a shell would find this very program as `roadstead`.
fn is_on_path(program: &Path) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|folder| folder.join("roadstead").canonicalize().ok());
    found.is_some_and(|found| found == program)
}
