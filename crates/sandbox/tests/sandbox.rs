//! The parts of the sandbox that run inside a test's own process.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, thread};

use k8s_openapi::api::{authentication::v1::SelfSubjectReview, batch::v1::Job, core::v1::Pod};
use kube::{
    Api, Client, Config,
    api::{ListParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use roadstead_sandbox::{Components, ControlPlane};

#[tokio::test]
async fn a_control_plane_knows_its_users_and_lives_exactly_as_long_as_its_handle() {
    // Started from a thread that then ends, which must not take the processes with it.
    let start = || tokio::runtime::Runtime::new().unwrap().block_on(ControlPlane::start(Components::Scheduler));
    let plane = thread::spawn(start).join().unwrap().unwrap();
    let jobs = Api::<Job>::all(plane.client()).list(&ListParams::default()).await.unwrap();
    assert!(jobs.items.is_empty());

    let path = plane.kubeconfig_for("student", &["physics", "chemistry"]).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(&path).unwrap(), &KubeConfigOptions::default()).await;
    let student = Client::try_from(config.unwrap()).unwrap();
    let review = Api::all(student.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await.unwrap();
    let user = review.status.unwrap().user_info.unwrap();
    assert_eq!(user.username.unwrap(), "student");
    assert_eq!(user.groups.unwrap(), ["physics", "chemistry", "system:authenticated"]);
    let refusal = Api::<Pod>::all(student).list(&ListParams::default()).await.unwrap_err();
    assert!(refusal.to_string().contains("forbidden"), "{refusal}");

    let address = plane.url().replace("https://", "");
    drop(plane);
    assert!(TcpStream::connect(address).is_err());
    assert!(!path.exists());
}
