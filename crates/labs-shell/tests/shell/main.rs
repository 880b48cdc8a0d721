//! The shell server under exactly its rights, on real API servers, with OpenSSH's sshd and real containers.

#![allow(clippy::unwrap_used)]

mod access;
mod browser;
mod checks;
mod desktops;
mod lab;
mod pods;
mod proxy;
mod sshd;
mod terminals;

use futures::FutureExt as _;
use roadstead_sandbox::{Components, ControlPlane};

use crate::lab::{Hub, Lab};

/// One test, so that the scenarios share a control plane. Each has a namespace, and `SCENARIO=word` picks by name.
#[tokio::test(flavor = "multi_thread")]
async fn on_hosts_with_sshd() {
    let plane = ControlPlane::start(Components::ApiServer).await.unwrap();
    let hub = Hub::new(plane.kubeconfig(), &plane.kubeconfig_for(lab::ACCOUNT, &[]).unwrap()).await;
    macro_rules! scenarios {
        ($($module:ident::$name:ident),* $(,)?) => {
            vec![$((stringify!($module::$name), async { $module::$name(Lab::new(&hub).await).await }.boxed_local())),*]
        };
    }
    let mut scenarios = scenarios![
        access::every_route_knows_who_is_asking,
        access::it_is_cut_when_its_grounds_go,
        checks::tasks_come_from_the_scenario,
        checks::commands_are_bounded,
        desktops::frames_and_close_codes_are_relayed,
        proxy::pages_never_see_a_token,
        proxy::bodies_and_sockets_stream,
        proxy::each_machine_can_be_an_origin,
        terminals::a_shell_from_start_to_exit,
        terminals::a_named_one_outlives_its_socket,
        terminals::limits_are_said_in_words,
        terminals::a_slow_reader_loses_nothing_and_holds_up_nobody,
        terminals::the_absent_are_given_up,
        terminals::host_keys_are_pinned_across_replicas,
    ];
    let wanted = std::env::var("SCENARIO").unwrap_or_default();
    scenarios.retain(|(name, _)| name.contains(&wanted));
    let outcomes = scenarios.into_iter().map(|(name, scenario)| {
        std::panic::AssertUnwindSafe(scenario).catch_unwind().map(move |outcome| outcome.is_err().then_some(name))
    });
    let failed: Vec<_> = futures::future::join_all(outcomes).await.into_iter().flatten().collect();
    assert!(failed.is_empty(), "{failed:?}");
}
