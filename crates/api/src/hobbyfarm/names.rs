//! The labels, annotations and finalizers of labs. Look-ups go by label, so these are API.

/// The name of an AccessCode.
pub const ACCESS_CODE_LABEL: &str = "hobbyfarm.io/accesscode";
/// The name of an Environment.
pub const ENVIRONMENT_LABEL: &str = "hobbyfarm.io/environment";
/// The name of a ScheduledEvent.
pub const EVENT_LABEL: &str = "hobbyfarm.io/scheduledevent";
/// A one-time code's own name.
pub const ONE_TIME_CODE_LABEL: &str = "hobbyfarm.io/otac";
/// The name of a Quiz.
pub const QUIZ_LABEL: &str = "hobbyfarm.io/quiz";
/// The name of a Session.
pub const SESSION_LABEL: &str = "hobbyfarm.io/session";
/// The name of a VirtualMachineTemplate.
pub const TEMPLATE_LABEL: &str = "hobbyfarm.io/virtualmachinetemplate";
/// The name of a User.
pub const USER_LABEL: &str = "hobbyfarm.io/user";

/// On a Progress: `true` or `false`.
pub const FINISHED_LABEL: &str = "finished";
/// On a machine: whether it was made for a claim, and not for a set.
pub const DYNAMIC_LABEL: &str = "dynamic";
/// On a machine: whether a claim has it.
pub const BOUND_LABEL: &str = "bound";
/// On a machine: whether it runs.
pub const READY_LABEL: &str = "ready";
/// On a machine: the set that made it.
pub const SET_LABEL: &str = "vmset";
/// On a machine: the claim that it was made for.
pub const CLAIM_LABEL: &str = "vmc";
/// Whether only claims with the same [`RESTRICTED_BIND_VALUE_LABEL`] may use it.
pub const RESTRICTED_BIND_LABEL: &str = "restrictedbind";
/// Usually the name of a ScheduledEvent.
pub const RESTRICTED_BIND_VALUE_LABEL: &str = "restrictedbindvalue";

/// On a Setting: the name of its Scope.
pub const SETTING_SCOPE_LABEL: &str = "hobbyfarm.io/setting-scope";
/// On a Setting: the heading that a UI shows it under.
pub const SETTING_GROUP_LABEL: &str = "hobbyfarm.io/setting-group";
/// On a Setting: its place under that heading.
pub const SETTING_WEIGHT_LABEL: &str = "hobbyfarm.io/setting-weight";
/// `true` on the Roles and RoleBindings that the HTTP API may show and change.
pub const MANAGED_LABEL: &str = "rbac.hobbyfarm.io/managed";

/// Names an external provisioner: as an annotation of an Environment, and as a label of its machines.
pub const PROVISIONER_KEY: &str = "hobbyfarm.io/provisioner";
/// On a machine: the host to dial in place of its public address.
pub const SSH_ENDPOINT_ANNOTATION: &str = "sshEndpoint";
/// On a machine that is bound: what its claim calls it.
pub const MACHINE_NAME_ANNOTATION: &str = "roadstead.dev/machine-name";

/// Keeps a machine until its set has counted it gone.
pub const SET_FINALIZER: &str = "finalizer.hobbyfarm.io/vmset";
/// Keeps a machine until its Terraform State is gone.
pub const TERRAFORM_FINALIZER: &str = "tfp.controllers.hobbyfarm.io";

/// The condition of a ScheduledEvent that says whether its pod machines have room.
pub const BOOKED_CONDITION: &str = "Booked";

/// The label, set to `true`, of a claim or set that needs `template`.
pub fn uses_template_label(template: &str) -> String {
    format!("virtualmachinetemplate.hobbyfarm.io/{template}")
}

/// The label of a Scenario that is, or once was, in `category`.
pub fn category_label(category: &str) -> String {
    format!("category-{category}")
}
