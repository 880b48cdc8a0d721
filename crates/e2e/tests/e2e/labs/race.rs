//! More learners than machines, across two replicas, of which the leader is killed halfway.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt as _, TryStreamExt as _, future::try_join_all, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt as _, watcher},
};
use roadstead_e2e::{
    Cluster, NAMESPACE, Object, PATIENCE, Testbed, eventually, eventually_within,
    labs::{self, Account, Site},
    manifest,
};
use roadstead_runtime::Resource;
use roadstead_sandbox::{NodeShape, Options};
use serde_json::json;
use tokio::sync::watch;

const CLASS: &str = "crowd";
const LEARNERS: usize = 200;
const MACHINES: usize = 100;
/// A Lease has to outlast an API server that the crowd slows down.
const FLAGS: &[&str] = &["--components=labs", "--lease-duration=70s"];

#[tokio::test]
async fn no_machine_has_two_owners_and_none_leaks_though_the_leader_dies() -> Result<()> {
    let shape = NodeShape { count: 4, ..NodeShape::default() };
    let testbed = Testbed::start_with(|options| Options { shape, ..options }).await?;
    let hub = &testbed.hub;
    let leader = testbed.run(FLAGS).await?;
    hub.apply(labs::machine_type(CLASS, "busybox", json!({"cpu": "10m", "memory": "16Mi"}))).await?;
    hub.apply([labs::scenario(CLASS).spec(json!({"keepalive_duration": "1h"}))]).await?;
    let event = hub.create(labs::event(CLASS, MACHINES)).await?;
    // Well before they sign in, since a replica answers for a user that it has not heard of with a costly hash.
    let enrol = async |number: usize| hub.create(labs::user(&format!("learner-{number}"), CLASS)?).await;
    let users: Vec<Object> = stream::iter(0..LEARNERS).map(enrol).buffered(8).try_collect().await?;
    labs::until_ready(hub, &event).await?;
    let standby = testbed.run(FLAGS).await?;

    let sites = [Site::of(&leader, &leader).await?, Site::of(&standby, &standby).await?];
    let sign_in = async |number: usize| {
        eventually("the user can sign in", async || sites[number % 2].sign_in(users[number].name()).await).await
    };
    let accounts: Vec<_> = stream::iter(0..LEARNERS).map(sign_in).buffered(8).try_collect().await?;

    let (owners, mut seen) = watch::channel(BTreeMap::new());
    let class = async {
        let kill = async {
            seen.wait_for(|owners| owners.len() >= MACHINES / 3).await?;
            leader.kill().await?;
            // The standby then waits as long as a usual Lease has left.
            let lease = manifest::object("coordination.k8s.io/v1", "Lease", "roadstead-labs").in_namespace(NAMESPACE);
            hub.patch(&lease, json!({"spec": {"leaseDurationSeconds": 12}})).await.map(drop)
        };
        let sessions = try_join_all(accounts.iter().map(|account| start(account, &sites[1])));
        let (sessions, ()) = tokio::try_join!(sessions, kill)?;
        let learners: Vec<_> = accounts
            .iter()
            .map(|account| Account { site: sites[1].clone(), ..account.clone() })
            .zip(sessions)
            .collect();

        let (mut given, mut waiting) = (BTreeMap::new(), Vec::from_iter(&learners));
        while !waiting.is_empty() {
            let (served, mut leaving) = (until_served(hub, &waiting).await?, Vec::new());
            for ((account, session), machine) in waiting
                .extract_if(.., |it| served.contains_key(it.1.text("/id")))
                .map(|it| (it, &served[it.1.text("/id")]))
            {
                ensure!(account.machine(session).await? == *machine, "the API names another machine");
                ensure!(
                    given.insert(machine.clone(), session.text("/user").to_owned()).is_none(),
                    "{machine} served two"
                );
                leaving.push(account.finish(session));
            }
            try_join_all(leaving).await?;
        }
        seen.wait_for(|owners| owners.len() >= LEARNERS).await?;
        ensure!(*seen.borrow() == given, "the machines that were bound are not those that learners were given");

        hub.delete(&event).await?;
        until_nothing_is_left(hub).await
    };
    tokio::select! {
        outcome = class => outcome.map_err(|error| error.context(standby.log())),
        broken = check(hub, owners) => broken,
    }
}

/// A learner whose replica dies asks again at the other, as a browser behind a load balancer would.
async fn start(account: &Account, survivor: &Site) -> Result<Object> {
    match account.start(CLASS, CLASS).await {
        Err(error) if error.is::<reqwest::Error>() => {
            Account { site: survivor.clone(), ..account.clone() }.start(CLASS, CLASS).await
        }
        started => started,
    }
}

/// Waits until as many of `waiting` have a machine as can, and the rest know their place. Returns machines by session.
async fn until_served(hub: &Cluster, waiting: &[&(Account, Object)]) -> Result<BTreeMap<String, String>> {
    eventually_within(2 * PATIENCE, "every machine is in use", async || {
        let claims = labs::list(hub, "VirtualMachineClaim", "").await?;
        ensure!(claims.len() == waiting.len(), "{} learners have {} claims", waiting.len(), claims.len());
        let (ready, line): (Vec<_>, Vec<_>) = claims.iter().partition(|claim| claim.0["status"]["ready"] == true);
        ensure!(ready.len() == waiting.len().min(MACHINES), "{} claims are ready", ready.len());
        ensure!(line.iter().all(|claim| claim.count("/status/place_in_line") > 0), "some have no place in line");
        let entry = |claim: &&Object| {
            (claim.text("/metadata/labels/hobbyfarm.io~1session").into(), claim.text("/spec/vm/box/vm_id").into())
        };
        Ok(ready.iter().map(entry).collect())
    })
    .await
}

async fn until_nothing_is_left(hub: &Cluster) -> Result<()> {
    eventually_within(2 * PATIENCE, "nothing of the class is left", async || {
        for kind in ["VirtualMachine", "VirtualMachineSet", "VirtualMachineClaim", "Session", "Progress"] {
            let left = labs::list(hub, kind, "").await?.len();
            ensure!(left == 0, "{left} of the kind {kind} are");
        }
        ensure!(hub.list(&Resource::PODS, labs::NAMESPACE, "").await?.is_empty(), "pods are");
        Ok(())
    })
    .await
}

/// Watches every version of every machine, with nothing of the product's, and tells `owners` who had which. It returns
/// only if a machine changes hands, or there are too many.
async fn check(hub: &Cluster, owners: watch::Sender<BTreeMap<String, String>>) -> Result<()> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("hobbyfarm.io", "v1", "VirtualMachine"));
    let api = Api::<DynamicObject>::namespaced_with(hub.client(), labs::NAMESPACE, &kind);
    let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff());
    let (mut claims, mut live) = (BTreeMap::new(), BTreeSet::new());
    while let Some(event) = events.try_next().await? {
        let (machine, exists) = match event {
            watcher::Event::Apply(machine) | watcher::Event::InitApply(machine) => (Object(json!(machine)), true),
            watcher::Event::Delete(machine) => (Object(json!(machine)), false),
            watcher::Event::Init | watcher::Event::InitDone => continue,
        };
        let (uid, claim) = (machine.uid().to_owned(), machine.text("/spec/vm_claim_id").to_owned());
        if let Some(earlier) = claims.get(&uid) {
            ensure!(*earlier == claim, "{machine} went from the claim `{earlier}` to `{claim}`");
        } else if !claim.is_empty() {
            claims.insert(uid.clone(), claim);
            owners.send_modify(|owners| drop(owners.insert(machine.name().into(), machine.text("/spec/user").into())));
        }
        if exists && !machine.is_terminating() {
            live.insert(uid)
        } else {
            live.remove(&uid)
        };
        ensure!(live.len() <= MACHINES, "there are {} machines", live.len());
    }
    bail!("the watch ended")
}
