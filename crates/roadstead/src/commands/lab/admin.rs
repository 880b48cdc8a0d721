//! `roadstead lab admin`: there is no default account, so the first is made by someone with rights on the hub.

use std::io::{self, Read as _};

use anyhow::{Context as _, Result, bail};
use k8s_openapi::api::rbac::v1::{RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::hobbyfarm::User;
use roadstead_api::hobbyfarm::names::MANAGED_LABEL;
use roadstead_labs_api::setup::{ADMIN_ROLE, default_roles};
use roadstead_labs_core::accounts::{self, LONGEST_EMAIL, Passwords, RBAC_GROUP};
use roadstead_labs_core::{Meta as _, Records};

use super::{LabsArgs, create_user, open, open_accounts};
use crate::error::UserError;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub struct Args {
    /// What the administrator signs in with. An account that exists gets the new password, and the role
    #[arg(value_parser = email)]
    email: String,
    /// Read the password from standard input, in place of asking for it
    #[arg(long)]
    password_stdin: bool,
    #[command(flatten)]
    labs: LabsArgs,
}

pub async fn run(Args { email, password_stdin, labs }: Args) -> Result<()> {
    let records = labs.connect().await?;
    open(&records, &records.role_bindings).await?;
    open_accounts(&records).await?;
    let password = if password_stdin { read_password()? } else { ask_password(&email)? };
    let hash = Passwords::default().hash(&password).await.context(UserError::new("cannot use the password"))?;

    // The role comes first: one who may not grant it then changes no password.
    let role = default_roles().into_iter().find(|role| role.name() == ADMIN_ROLE).context("the role is not defined")?;
    if records.roles.fresh(ADMIN_ROLE).await.context("cannot read the role")?.is_none() {
        records.roles.ensure(&role).await.with_context(|| format!("cannot create the Role `{ADMIN_ROLE}`"))?;
    }
    // The password is set before the role is given, since someone else may have registered this email.
    let (user, outcome) = match accounts::cached_by_email(&records, &email) {
        Some(user) => {
            let updated = records.users.update(&user, |user| user.spec.password.clone_from(&hash)).await;
            (updated.context("cannot set the password")?.context("the user was deleted")?, "has a new password")
        }
        None => {
            let created = create_user(&records, accounts::new_user(&email, hash)).await;
            (created.context("cannot create the user")?, "created")
        }
    };
    bind(&records, &user).await?;
    output::confirm(format!("user/{} {outcome}; {} is an administrator\n", user.name(), printable(&user.spec.email)))
}

async fn bind(records: &Records, user: &User) -> Result<()> {
    let is_admin = |role: &RoleRef| role.kind == "Role" && role.name == ADMIN_ROLE;
    if records.role_bindings.keyed(user.name()).iter().any(|binding| is_admin(&binding.role_ref)) {
        return Ok(());
    }
    let subject =
        Subject { api_group: Some(RBAC_GROUP.into()), kind: "User".into(), name: user.name().into(), namespace: None };
    let binding = RoleBinding {
        metadata: ObjectMeta { name: Some(format!("{ADMIN_ROLE}-{}", user.name())), ..ObjectMeta::default() },
        role_ref: RoleRef { api_group: RBAC_GROUP.into(), kind: "Role".into(), name: ADMIN_ROLE.into() },
        subjects: Some(vec![subject]),
    };
    // A user's name follows from the email, so a binding that outlived them would pass to whoever registers it next.
    let binding = binding.with_labels([(MANAGED_LABEL, "true")]).owned_by(user);
    records.role_bindings.create(&binding).await.context("the password is set, but the role cannot be given")?;
    Ok(())
}

fn ask_password(email: &str) -> Result<String> {
    let ask = |prompt: String| {
        let hint = "with no terminal, pass `--password-stdin`";
        rpassword::prompt_password(prompt).context(UserError::new("cannot ask for the password").with_hint(hint))
    };
    let password = ask(format!("New password for {email}: "))?;
    if password != ask("The same again: ".to_owned())? {
        bail!(UserError::new("the passwords differ, so nothing was changed"));
    }
    Ok(password)
}

fn read_password() -> Result<String> {
    let text = io::read_to_string(io::stdin().take(4096)).context(UserError::new("cannot read the password"))?;
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if password.contains(char::is_control) {
        bail!(UserError::new("the password must be one line of text"));
    }
    Ok(password.to_owned())
}

fn email(text: &str) -> Result<String, &'static str> {
    let email = text.trim();
    let is_word = !email.contains(|it: char| it.is_whitespace() || it.is_control());
    (is_word && (1..=LONGEST_EMAIL).contains(&email.len())).then(|| email.to_owned()).ok_or("write one address or name")
}
