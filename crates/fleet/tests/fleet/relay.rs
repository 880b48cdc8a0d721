//! A loopback route to a control plane that a test can cut.

use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Relay {
    address: SocketAddr,
    is_open: watch::Sender<bool>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let target: SocketAddr = url.trim_start_matches("https://").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), is_open: watch::Sender::new(true) };
        let is_open = relay.is_open.subscribe();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut is_open = is_open.clone();
                tokio::spawn(async move {
                    let carry = async {
                        tokio::io::copy_bidirectional(&mut near, &mut TcpStream::connect(target).await?).await
                    };
                    tokio::select! {
                        biased;
                        _ = is_open.wait_for(|is_open| !is_open) => {}
                        _ = carry => {}
                    }
                });
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn cut(&self) {
        self.is_open.send_replace(false);
    }

    pub fn heal(&self) {
        self.is_open.send_replace(true);
    }
}
