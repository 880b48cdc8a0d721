//! The default roles, scopes and settings. Their names are HobbyFarm's, whose UIs look for them.

use k8s_openapi::api::rbac::v1::{PolicyRule, Role};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use roadstead_api::hobbyfarm::names::{MANAGED_LABEL, SETTING_GROUP_LABEL, SETTING_SCOPE_LABEL, SETTING_WEIGHT_LABEL};
use roadstead_api::hobbyfarm::{GROUP, Property, Scope, Setting};
use roadstead_labs_core::Meta as _;
use roadstead_labs_core::accounts::RBAC_GROUP;
use roadstead_labs_core::settings::*;

/// The default role that allows everything.
pub const ADMIN_ROLE: &str = "hf-admin";

/// The roles that an administrator can hand out from the start. They have no namespace yet.
pub fn default_roles() -> Vec<Role> {
    let all = |resources| rule(GROUP, resources, "*");
    let read = |resources| rule(GROUP, resources, "get list");
    let watch_classes = [
        read("scenarios courses virtualmachinetemplates virtualmachinesets users"),
        rule(GROUP, "progresses virtualmachines virtualmachineclaims", "get list watch"),
        rule(GROUP, "sessions", "get list update delete"),
    ];
    let schedule = [all("scheduledevents accesscodes"), rule(GROUP, "environments", "list")];
    let roles = [
        (ADMIN_ROLE, vec![all("*"), rule(RBAC_GROUP, "*", "*")]),
        ("rbac-admin", vec![read("users"), rule(RBAC_GROUP, "roles rolebindings", "*")]),
        ("content-creator", vec![all("scenarios courses"), read("virtualmachinetemplates")]),
        ("infrastructure-admin", vec![all("environments virtualmachinetemplates")]),
        ("scheduledevent-creator", [&schedule[..], &watch_classes].concat()),
        ("scheduledevent-proctor", [&[read("scheduledevents accesscodes environments")][..], &watch_classes].concat()),
        ("user-manager", vec![all("users")]),
        ("readonly-users", vec![read("users")]),
    ];
    let role =
        |(name, rules)| Role { metadata: named(name), rules: Some(rules) }.with_labels([(MANAGED_LABEL, "true")]);
    roles.map(role).into()
}

fn rule(group: &str, resources: &str, verbs: &str) -> PolicyRule {
    let words = |text: &str| text.split(' ').map(str::to_owned).collect();
    let (api_groups, resources) = (Some(words(group)), Some(words(resources)));
    PolicyRule { api_groups, resources, verbs: words(verbs), ..PolicyRule::default() }
}

pub(super) fn scopes() -> Vec<Scope> {
    let scopes = [("public", "Public"), ("admin-ui", "Admin UI"), ("user-ui", "User UI"), ("gargantua", "Gargantua")];
    scopes.map(|(name, title)| Scope { metadata: named(name), display_name: title.into(), ..Scope::default() }).into()
}

pub(super) fn settings() -> Vec<Setting> {
    let text = |name, scope, title| setting(name, scope, title, "string", "");
    let switch = |name, scope, title| setting(name, scope, title, "boolean", "false");
    let hours = |name, title, minimum| {
        let mut setting = setting(name, "gargantua", title, "integer", &DEFAULT_HOURS.to_string());
        setting.property.minimum = Some(minimum);
        setting
    };
    let under = |group, weight, setting: Setting| {
        setting.with_labels([(SETTING_GROUP_LABEL, group), (SETTING_WEIGHT_LABEL, weight)])
    };
    let privacy = |weight, setting| under("privacy-policy", weight, setting);
    let mut buttons = setting("aboutmodal-buttons", "user-ui", "Links in the About box, by title", "string", "{}");
    buttons.property.value_type = "map".to_owned();
    vec![
        text("motd-admin-ui", "admin-ui", "Admin UI MOTD"),
        text("motd-ui", "public", "User UI MOTD"),
        switch(REGISTRATION_DISABLED, "public", "Registration Disabled"),
        privacy("3", switch("registration-privacy-policy-required", "public", "New users must accept the policy")),
        privacy("2", text("registration-privacy-policy-link", "public", "Address of the privacy policy")),
        privacy("1", text("registration-privacy-policy-linkname", "public", "Title of the privacy policy")),
        under("imprint", "1", text("imprint-link", "public", "Address of the imprint")),
        under("imprint", "2", text("imprint-linkname", "public", "Title of the imprint")),
        under("about-modal", "0", buttons),
        switch(STRICT_ACCESS_CODES, "gargantua", "Refuse access codes that do not exist"),
        hours(EVENT_RETENTION, "ScheduledEvent retention time (h)", 0.0),
        hours(TOKEN_EXPIRATION, "How long a sign-in lasts (h)", 1.0),
    ]
}

fn setting(name: &str, scope: &str, title: &str, data_type: &str, value: &str) -> Setting {
    let (data_type, value_type, display_name) = (data_type.into(), "scalar".into(), title.into());
    let property = Property { data_type, value_type, display_name, ..Property::default() };
    let setting = Setting { metadata: named(name), value: value.into(), property, ..Setting::default() };
    setting.with_labels([(SETTING_SCOPE_LABEL, scope)])
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }
}
