//! The relay to Guacamole, whose tunnel is played by a server that echoes.

use futures::{SinkExt as _, StreamExt as _};
use roadstead_labs_shell::Options;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_util::task::AbortOnDropHandle;

use crate::lab::{Lab, soon, stored};
use crate::sshd::Sshd;

/// It first sends what it was asked for. It closes with 4001 when it is told `bye`.
pub struct Tunnel {
    pub address: String,
    /// The last close code that it was sent.
    closed: watch::Receiver<u16>,
    _listener: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub async fn start() -> Self {
        let (listener, (report, closed)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::channel(0));
        let address = listener.local_addr().unwrap().to_string();
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(echo(stream, report.clone()));
            }
        });
        Self { address, closed, _listener: AbortOnDropHandle::new(task) }
    }
}

async fn echo(stream: TcpStream, closed: watch::Sender<u16>) -> anyhow::Result<()> {
    let mut asked = String::new();
    let mut socket = tokio_tungstenite::accept_hdr_async(stream, |request: &Request, response: Response| {
        asked = format!("{} {:?}", request.uri(), request.headers().get("sec-websocket-protocol"));
        Ok(response)
    })
    .await?;
    socket.send(asked.into()).await?;
    while let Some(Ok(message)) = socket.next().await {
        match message {
            Message::Close(Some(frame)) => drop(closed.send_replace(frame.code.into())),
            Message::Text(text) if text == "bye" => {
                socket.close(Some(CloseFrame { code: 4001.into(), reason: "519".into() })).await?;
            }
            message @ (Message::Text(_) | Message::Binary(_)) => socket.send(message).await?,
            _ => {}
        }
    }
    Ok(())
}

pub async fn frames_and_close_codes_are_relayed(lab: Lab) {
    let (sshd, mut tunnel, machines) = (Sshd::start().await, Tunnel::start().await, &lab.records.machines);
    let machine = lab.host("vm", &sshd).await;
    machines
        .swap(&machine, |it| (it.spec.protocol, it.spec.ssh_username) = ("RDP".into(), String::new()))
        .await
        .unwrap();
    let replica = lab.replica(Options { guacamole: Some(tunnel.address.clone()), ..Options::default() }).await;
    let path = format!("/guacShell/vm/connect?auth={}&width=1024&height=7%26port%3D1", lab.ada);
    let connect = async || replica.socket(&path, &[("sec-websocket-protocol", "guacamole")]).await.unwrap();

    let mut socket = connect().await;
    let asked = "/websocket-tunnel?scheme=rdp&hostname=127.0.0.1&port=3389&username=ubuntu&password=p%26ss+word\
        &width=1024&height=7%26port%3D1&ignore-cert=true&security= Some(\"guacamole\")";
    assert_eq!(socket.next().await, Message::text(asked));
    for message in [Message::text("4.sync,1.0;"), Message::binary(vec![0xff; 100_000])] {
        socket.send(message.clone()).await;
        assert_eq!(socket.next().await, message);
    }
    socket.close(4002).await;
    soon("the tunnel hears the code", tunnel.closed.wait_for(|code| *code == 4002)).await.unwrap();

    let mut socket = connect().await;
    socket.send("bye").await;
    assert_eq!(socket.closed().await, (4001, "519".into()));

    let socket = connect().await;
    machines.swap_status(&stored(machines, "vm").await, |it| it.status.tainted = true).await.unwrap();
    assert_eq!(socket.closed().await, (1000, "the machine is no longer in use".into()));
    replica.shows("desktops 0").await;
}
