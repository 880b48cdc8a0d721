//! Every kind that labs reads, each in a table.

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding, Subject};
use roadstead_api::Reservation;
use roadstead_api::hobbyfarm::terraform::{Execution, Module, State};
use roadstead_api::hobbyfarm::*;
use roadstead_runtime::{Connection, Resource, Watch, Watches};

use crate::{Kind, Table};

macro_rules! records {
    ($($table:ident: $kind:ty),* $(,)?) => {
        /// The objects of the labs namespace. Clones share the caches.
        ///
        /// Each part of labs [opens](Table::open) the tables that it reads, and so needs rights on those alone.
        #[derive(Clone)]
        pub struct Records {
            /// The labs namespace.
            pub namespace: String,
            /// The hub, through which the tables write.
            pub hub: Connection,
            $(
                #[doc = concat!("Every [`", stringify!($kind), "`].")]
                pub $table: Table<$kind>,
            )*
        }

        impl Records {
            /// Tables that are not open yet.
            pub fn new(watches: &Watches, namespace: &str) -> Self {
                let scope = |resource: Resource| match resource.namespaced {
                    true => roadstead_runtime::Scope::all(resource).in_namespace(namespace),
                    false => roadstead_runtime::Scope::all(resource),
                };
                Self {
                    namespace: namespace.to_owned(),
                    hub: watches.connection().clone(),
                    $($table: Table::new(watches, scope(Resource::of::<$kind>())),)*
                }
            }

            /// The same tables, with calls made through another connection to the hub, such as a fenced one.
            pub fn through(&self, hub: &Connection) -> Self {
                Self { namespace: self.namespace.clone(), hub: hub.clone(), $($table: self.$table.through(hub),)* }
            }

            fn watches(&self) -> impl Iterator<Item = &Watch> {
                [$(self.$table.watch()),*].into_iter().flatten()
            }
        }
    };
}

records! {
    users: User,
    access_codes: AccessCode,
    one_time_codes: OneTimeAccessCode,
    scenarios: Scenario,
    courses: Course,
    quizzes: Quiz,
    quiz_evaluations: QuizEvaluation,
    events: ScheduledEvent,
    bind_configurations: DynamicBindConfiguration,
    reservations: Reservation,
    sessions: Session,
    progress: Progress,
    environments: Environment,
    templates: VirtualMachineTemplate,
    services: PredefinedService,
    machines: VirtualMachine,
    sets: VirtualMachineSet,
    claims: VirtualMachineClaim,
    modules: Module,
    states: State,
    executions: Execution,
    scopes: Scope,
    settings: Setting,
    roles: Role,
    role_bindings: RoleBinding,
    cluster_roles: ClusterRole,
    cluster_role_bindings: ClusterRoleBinding,
}

impl Records {
    /// Waits until every open table has been filled.
    pub async fn synced(&self) {
        futures::future::join_all(self.watches().map(Watch::synced).collect::<Vec<_>>()).await;
    }

    /// Whether [`synced`](Self::synced) would return at once.
    pub fn is_synced(&self) -> bool {
        self.watches().all(Watch::is_synced)
    }
}

macro_rules! without_keys {
    ($($kind:ty),*) => { $(impl Kind for $kind {})* };
}
without_keys!(AccessCode, OneTimeAccessCode, Scenario, Course, Quiz, QuizEvaluation, DynamicBindConfiguration);
without_keys!(Reservation, Environment, VirtualMachineTemplate, PredefinedService, VirtualMachineSet);
without_keys!(VirtualMachineClaim, Module, State, Execution, Scope, Setting, Role, ClusterRole);

/// By email, in lower case.
impl Kind for User {
    fn keys(&self) -> Vec<String> {
        vec![self.spec.email.to_lowercase()]
    }
}

/// By access code, in lower case.
impl Kind for ScheduledEvent {
    fn keys(&self) -> Vec<String> {
        vec![self.spec.access_code.to_lowercase()]
    }
}

/// By user.
impl Kind for Session {
    fn keys(&self) -> Vec<String> {
        vec![self.spec.user.clone()]
    }
}

/// By user.
impl Kind for Progress {
    fn keys(&self) -> Vec<String> {
        vec![self.spec.user.clone()]
    }
}

/// By the claim that has it. One that is free has the empty key.
impl Kind for VirtualMachine {
    fn keys(&self) -> Vec<String> {
        vec![self.spec.vm_claim_id.clone()]
    }
}

/// By the users that it names.
impl Kind for RoleBinding {
    fn keys(&self) -> Vec<String> {
        users(self.subjects.as_deref())
    }
}

/// By the users that it names.
impl Kind for ClusterRoleBinding {
    fn keys(&self) -> Vec<String> {
        users(self.subjects.as_deref())
    }
}

fn users(subjects: Option<&[Subject]>) -> Vec<String> {
    subjects.into_iter().flatten().filter(|it| it.kind == "User").map(|it| it.name.clone()).collect()
}
