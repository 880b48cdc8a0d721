use std::time::Duration;

use roadstead_runtime::{ApiError, Connection, Election, ElectionOptions, Leadership, Resource};
use serde_json::json;

use crate::scene::{LinkState, Scene, eventually, soon};

/// A Lease that outlasts any test, so that a takeover can only be due to what the test did.
fn lasting(scene: &Scene) -> ElectionOptions {
    ElectionOptions {
        lease_duration: Duration::from_secs(3600),
        renew_deadline: Duration::from_secs(3000),
        renew_period: Duration::from_millis(200),
        ..ElectionOptions::new(scene.key("leader"))
    }
}

fn brief(scene: &Scene) -> ElectionOptions {
    ElectionOptions { lease_duration: Duration::from_secs(4), renew_deadline: Duration::from_secs(3), ..lasting(scene) }
}

fn stand(options: ElectionOptions, connection: &Connection) -> Leadership {
    Election::new(options).unwrap().start(connection)
}

async fn win(options: ElectionOptions, connection: &Connection) -> Leadership {
    let leadership = stand(options, connection);
    soon("the candidate wins", leadership.fence().opened()).await;
    leadership
}

#[tokio::test]
async fn one_of_two_candidates_leads_and_hands_over_on_release() {
    let scene = Scene::new("two-candidates").await;
    let connection = scene.user_with(roadstead_runtime::rights(scene.namespace)).await;
    let mut candidates = [(); 2].map(|()| stand(lasting(&scene), &connection));
    eventually("the Lease is renewed", async || scene.requests(r#"verb="PUT",code="200""#).await >= 3).await;
    candidates.sort_by_key(|candidate| candidate.fence().is_open());
    let [standby, leader] = candidates;
    let fence = leader.fence();
    assert!(fence.is_open() && !standby.fence().is_open());

    leader.release().await;
    assert!(!fence.is_open());
    soon("the standby takes over", standby.fence().opened()).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_another_starts() {
    let scene = Scene::new("cut-off").await;
    let (connection, link) = scene.linked().await;
    let leader = win(brief(&scene), &connection).await;
    let standby = stand(lasting(&scene), &scene.admin);
    link.set(LinkState::Cut);
    soon("the standby takes over", standby.fence().opened()).await;
    assert!(!leader.fence().is_open());
}

#[tokio::test]
async fn a_write_that_is_still_connecting_when_leadership_ends_never_lands() {
    let scene = Scene::new("late-write").await;
    let leader = win(lasting(&scene), &scene.admin).await;
    let (connection, link) = scene.linked().await;
    let connection = connection.fenced(leader.fence());
    link.set(LinkState::Stalled);
    let maps = Resource::CONFIG_MAPS;
    let write = connection.create(&maps, scene.namespace, json!({"metadata": {"name": "late"}}));
    let (written, ()) = tokio::join!(write, async {
        eventually("the write has set out", async || link.accepted() > 0).await;
        leader.release().await;
        link.set(LinkState::Up);
    });
    assert!(matches!(written, Err(ApiError::Fenced)), "{written:?}");
    assert!(scene.admin.list(&scene.config_maps()).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_stable_identity_resumes_at_once_and_its_earlier_self_steps_down() {
    let scene = Scene::new("stable").await;
    let options = ElectionOptions { identity: "replica-0".into(), ..lasting(&scene) };
    let earlier = win(options.clone(), &scene.admin).await;
    let later = win(options, &scene.admin).await;
    soon("the earlier one steps down", earlier.fence().lost()).await;
    assert!(later.fence().is_open());
}

#[tokio::test]
async fn an_unrelated_edit_of_the_lease_does_not_depose_the_leader() {
    let scene = Scene::new("edited").await;
    let leader = win(lasting(&scene), &scene.connect(&scene.kubeconfig()).await.unwrap()).await;
    let edit = json!({"metadata": {"labels": {"seen": "yes"}}});
    scene.admin.merge_patch(&Resource::LEASES, &scene.key("leader"), edit).await.unwrap();
    eventually("a renewal conflicts", async || scene.requests(r#"code="409""#).await > 0).await;
    let renewals = scene.requests(r#"verb="PUT",code="200""#).await;
    eventually("it renews again", async || scene.requests(r#"verb="PUT",code="200""#).await > renewals).await;
    assert!(leader.fence().is_open());
}
