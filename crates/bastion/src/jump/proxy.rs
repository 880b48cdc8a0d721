//! HAProxy's PROXY protocol, versions 1 and 2, by which a load balancer says whose connection this is.

use std::io::{Error, ErrorKind, Result};
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncRead, AsyncReadExt as _};

const SIGNATURE: [u8; 12] = *b"\r\n\r\n\0\r\nQUIT\n";
const LONGEST_LINE: usize = 107;
/// Leaves room for the extra fields that clouds add.
const LONGEST_BODY: usize = 2048;

/// Reads the header and not a byte more. It names nobody if the load balancer speaks for itself, as in a health check.
pub(super) async fn read_source(stream: &mut (impl AsyncRead + Unpin)) -> Result<Option<SocketAddr>> {
    let mut start = [0; SIGNATURE.len()];
    stream.read_exact(&mut start).await?;
    if start == SIGNATURE {
        let (command, family, length) = (stream.read_u8().await?, stream.read_u8().await?, stream.read_u16().await?);
        if usize::from(length) > LONGEST_BODY {
            return Err(malformed());
        }
        let mut body = vec![0; length.into()];
        stream.read_exact(&mut body).await?;
        return match (command, family) {
            (0x20, _) | (0x21, 0x00) => Ok(None),
            (0x21, 0x11) => binary::<4>(&body).map(Some).ok_or_else(malformed),
            (0x21, 0x21) => binary::<16>(&body).map(Some).ok_or_else(malformed),
            _ => Err(malformed()),
        };
    }
    let mut line = start.to_vec();
    while !line.ends_with(b"\r\n") {
        if !line.starts_with(b"PROXY ") || line.len() == LONGEST_LINE {
            return Err(malformed());
        }
        line.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&line).trim_end().split(' ').collect::<Vec<_>>()[..] {
        ["PROXY", "UNKNOWN", ..] => Ok(None),
        ["PROXY", "TCP4" | "TCP6", source, _, port, _] => {
            source.parse::<IpAddr>().ok().zip(port.parse().ok()).map(|source| Some(source.into())).ok_or_else(malformed)
        }
        _ => Err(malformed()),
    }
}

/// The body holds both addresses, and then both ports.
fn binary<const SIZE: usize>(body: &[u8]) -> Option<SocketAddr>
where
    IpAddr: From<[u8; SIZE]>,
{
    let (address, port) = (body.first_chunk::<SIZE>()?, body.get(2 * SIZE..)?.first_chunk()?);
    Some(SocketAddr::new(IpAddr::from(*address), u16::from_be_bytes(*port)))
}

fn malformed() -> Error {
    Error::new(ErrorKind::InvalidData, "it does not start with a PROXY header")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
        [&SIGNATURE[..], &[command, family], &(body.len() as u16).to_be_bytes(), body].concat()
    }

    #[tokio::test]
    async fn a_header_names_the_source_and_leaves_the_rest_unread() {
        let ipv6 = [&[0x20, 1, 0xd, 0xb8][..], &[0; 11], &[7], &[0; 16], &[1, 0, 0, 22]].concat();
        for (header, source) in [
            (b"PROXY TCP4 192.0.2.7 192.0.2.1 256 22\r\n".to_vec(), Some("192.0.2.7:256")),
            (b"PROXY TCP6 2001:db8::7 2001:db8::1 256 22\r\n".to_vec(), Some("[2001:db8::7]:256")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (second(0x21, 0x11, &[192, 0, 2, 7, 192, 0, 2, 1, 1, 0, 0, 22, 4, 0, 1, 0]), Some("192.0.2.7:256")),
            (second(0x21, 0x21, &ipv6), Some("[2001:db8::7]:256")),
            (second(0x20, 0x00, &[]), None),
        ] {
            let bytes = [&header[..], b"SSH-2.0"].concat();
            let mut stream = &bytes[..];
            assert_eq!(read_source(&mut stream).await.unwrap(), source.map(|text| text.parse().unwrap()));
            assert_eq!(stream, b"SSH-2.0");
        }
    }

    #[tokio::test]
    async fn anything_else_is_refused() {
        for header in [
            b"SSH-2.0-OpenSSH_9.2\r\n".to_vec(),
            b"PROXY TCP4 nonsense 192.0.2.1 256 22\r\n".to_vec(),
            b"PROXY TCP4 192.0.2.7 192.0.2.1 70000 22\r\n".to_vec(),
            format!("PROXY UNKNOWN {}\r\n", "x".repeat(200)).into_bytes(),
            second(0x21, 0x11, &[192, 0, 2, 7]),
            second(0x21, 0x12, &[0; 12]),
            second(0x21, 0x11, &[0; 4000]),
        ] {
            assert_eq!(read_source(&mut &header[..]).await.unwrap_err().kind(), ErrorKind::InvalidData, "{header:?}");
        }
    }
}
