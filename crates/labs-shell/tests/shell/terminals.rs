//! Terminals on sshd.

use std::time::Duration;

use roadstead_labs_core::Meta as _;
use roadstead_labs_shell::{HOST_KEY_ANNOTATION, Options};
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;

use crate::lab::{Lab, stored};
use crate::sshd::{Sshd, has_ended};

pub async fn a_shell_from_start_to_exit(lab: Lab) {
    // PKCS#1, as Terraform machines have it.
    let sshd = Sshd::with(&["-t", "rsa", "-b", "2048", "-m", "PEM"], "").await;
    lab.host("vm", &sshd).await;
    let replica = lab.replica(Options::default()).await;
    let (mut first, mut second) = (replica.terminal("vm", &lab.ada).await, replica.terminal("vm", &lab.ada).await);
    assert_eq!(first.ask("echo $TERM; stty size").await, "xterm\r\n40 80");

    for frame in ["\x1b[8;24;132t", "", "\x1b[>0;276;0c"] {
        first.send(frame).await;
    }
    assert_eq!(first.ask("stty size").await, "24 132");
    assert_eq!(second.ask("stty size").await, "40 80");
    first.send(&b"printf 'a\\377b\\303'; read; printf '\\251c\\n'\n"[..]).await;
    first.until("a\u{fffd}b").await;
    first.send("\x04").await;
    first.until("éc").await;

    first.send("printf 'last %s' words; exit 3\n").await;
    first.until("last words").await;
    assert_eq!(first.closed().await, (1000, "the shell exited with code 3".into()));
    let shell = second.ask("echo $$").await;
    second.close(1001).await;
    has_ended(&shell).await;

    let mut third = replica.terminal("vm", &lab.ada).await;
    let shell = third.ask("echo $$").await;
    let (closed, ()) = tokio::join!(third.closed(), replica.stop());
    assert_eq!(closed.0, 1012);
    has_ended(&shell).await;
}

pub async fn a_named_one_outlives_its_socket(lab: Lab) {
    let sshd = Sshd::start().await;
    lab.host("vm", &sshd).await;
    let options = Options { scrollback: 4096, ..Options::default() };
    let (replica, other) = (lab.replica(options.clone()).await, lab.replica(options).await);
    let (open, resume) = (format!("{}&terminal=one", lab.ada), format!("{}&terminal=one&resume=true", lab.ada));
    let greeting = |word: &str| Message::binary(json!({"terminal": word}).to_string());

    let mut first = replica.terminal("vm", &open).await;
    assert_eq!(first.next().await, greeting("new"));
    let shell = first.ask("echo $$").await;
    first.send("seq 50000\n").await;
    first.until("\n50000\r").await;
    drop(first);
    replica.shows("detached_terminals 1").await;

    let mut second = replica.terminal("vm", &resume).await;
    assert_eq!(second.next().await, greeting("resumed"));
    let replayed = second.until("\n50000\r").await;
    assert!(replayed.starts_with("49") && (3000..=4096).contains(&replayed.len()), "{replayed}");
    assert_eq!(second.ask("echo $$").await, shell);

    let mut staff = replica.terminal("vm", &format!("{}&terminal=one", lab.tutor)).await;
    assert_eq!(staff.next().await, greeting("new"));
    assert_ne!(staff.ask("echo $$").await, shell);

    let mut elsewhere = other.terminal("vm", &resume).await;
    assert_eq!(elsewhere.next().await, greeting("restarted"));
    elsewhere.until("This is a new one").await;
    assert_ne!(elsewhere.ask("echo $$").await, shell);

    let mut third = replica.terminal("vm", &open).await;
    assert_eq!(third.next().await, greeting("resumed"));
    assert_eq!(second.closed().await, (1000, "the terminal has been opened elsewhere".into()));
    third.close(1000).await;
    has_ended(&shell).await;
    assert_eq!(replica.terminal("vm", &open).await.next().await, greeting("new"));
    assert_eq!(replica.refusal("vm", &format!("{}&terminal=a/b", lab.ada)).await.0, 400);
}

pub async fn limits_are_said_in_words(lab: Lab) {
    let sshd = Sshd::start().await;
    lab.host("vm", &sshd).await;
    let replica =
        lab.replica(Options { terminals_per_machine: 1, terminals_per_replica: 2, ..Options::default() }).await;
    let (mut own, _staff) = (replica.terminal("vm", &lab.ada).await, replica.terminal("vm", &lab.tutor).await);
    for (token, said) in [(&lab.ada, "on one machine"), (&lab.proctor, "server is full")] {
        let (code, reason) = replica.terminal("vm", token).await.closed().await;
        assert!(code == 1013 && reason.contains(said), "{code} {reason}");
    }

    // The header of a masked binary frame of 2 MiB.
    let header = [&[0x82, 0xff][..], &(2_u64 << 20).to_be_bytes(), &[0; 4]].concat();
    tokio::io::AsyncWriteExt::write_all(own.0.get_mut(), &header).await.unwrap();
    assert_eq!(own.closed().await, (1009, "a message may have 1048576 bytes at most".into()));
    assert_eq!(replica.terminal("vm", &lab.ada).await.ask("echo again").await, "again");
}

pub async fn a_slow_reader_loses_nothing_and_holds_up_nobody(lab: Lab) {
    let sshd = Sshd::start().await;
    lab.host("vm", &sshd).await;
    let replica = lab.replica(Options::default()).await;
    let (mut slow, mut quick) = (replica.terminal("vm", &lab.ada).await, replica.terminal("vm", &lab.ada).await);
    slow.send("head -c 12000000 /dev/zero | tr '\\0' '\\1'; echo that is $((1 + 1))\n").await;
    let start = slow.until("\x01").await;
    assert_eq!(quick.ask("echo here").await, "here");
    let rest = slow.until("that is 2").await;
    assert_eq!((start + &rest).matches('\x01').count(), 12_000_000);

    // With echo on, a long paste comes back while it is still going in.
    let paste = "0123456789abcde\n".repeat(8192);
    quick.send("echo go $((1 + 1)); head -n 8192 | wc -c\n").await;
    quick.until("go 2").await;
    quick.send(paste).await;
    quick.until("131072").await;
}

pub async fn the_absent_are_given_up(lab: Lab) {
    let sshd = Sshd::start().await;
    lab.host("vm", &sshd).await;
    let brief = Duration::from_millis(50);
    // The shell must say who it is within three heartbeats, even on a machine that stalls.
    let options =
        Options { heartbeat: Duration::from_secs(5), linger_time: brief, ssh_idle_time: brief, ..Options::default() };
    let replica = lab.replica(options).await;
    // It is never read again, so it answers no ping.
    let mut silent = replica.terminal("vm", &format!("{}&terminal=one", lab.ada)).await;
    silent.next().await;
    has_ended(&silent.ask("echo $$").await).await;
    replica.shows("terminals 0").await;
    sshd.has_no_connections().await;
}

pub async fn host_keys_are_pinned_across_replicas(lab: Lab) {
    let sshd = Sshd::start().await;
    lab.host("vm", &sshd).await;
    let (first, second) = (lab.replica(Options::default()).await, lab.replica(Options::default()).await);
    let _open = tokio::join!(first.terminal("vm", &lab.ada), second.terminal("vm", &lab.ada));
    let pinned = stored(&lab.records.machines, "vm").await.annotation(HOST_KEY_ANNOTATION).to_owned();
    assert!(pinned.len() > 60 && sshd.read("ed25519.pub").starts_with(&pinned), "{pinned}");

    sshd.change_host_key().await;
    let third = lab.replica(Options::default()).await;
    let is_refused = async |said: &str| {
        let (status, body) = third.refusal("vm", &lab.ada).await;
        assert!(status == 500 && body.contains(said), "{status} {body}");
    };
    is_refused("host key is now SHA256:").await;
    for (private_key, host_key, said) in [
        (sshd.private_key(), "what".to_owned(), "`host_key` in the machine's Secret must hold"),
        (sshd.private_key(), pinned, "host key is now"),
        ("what".to_owned(), String::new(), "is not an unencrypted SSH private key"),
        (sshd.read("ecdsa"), sshd.read("ed25519.pub"), "its key does not let"),
    ] {
        lab.secret("vm", json!({"private_key": private_key, "host_key": host_key})).await;
        is_refused(said).await;
    }

    // The Secret wins, and its key need not be of the type that we like best.
    lab.secret("vm", json!({"private_key": sshd.private_key(), "host_key": sshd.read("ecdsa.pub")})).await;
    assert_eq!(third.terminal("vm", &lab.ada).await.ask("echo in").await, "in");
}
