//! A call to a kubelet, read as the call to an API server that does the same. Pure.

use roadstead_runtime::ObjectKey;
use roadstead_streams::{Channel, Stream};

/// A kubelet and an API server spell these alike.
const LOG_PARAMETERS: [&str; 8] =
    ["follow", "previous", "timestamps", "tailLines", "limitBytes", "sinceSeconds", "sinceTime", "stream"];

/// The stream that `path` and `query` ask for, or `None` for any other part of a kubelet's API.
pub(super) fn read(path: &str, query: Vec<(String, String)>) -> Option<Stream> {
    let segments: Vec<_> = path.strip_prefix('/')?.split('/').collect();
    let (channel, namespace, pod, container) = match *segments {
        ["containerLogs", namespace, pod, container] => (Channel::Log, namespace, pod, Some(container)),
        ["exec", namespace, pod, container] => (Channel::Exec, namespace, pod, Some(container)),
        ["attach", namespace, pod, container] => (Channel::Attach, namespace, pod, Some(container)),
        ["portForward", namespace, pod] => (Channel::PortForward, namespace, pod, None),
        _ => return None,
    };
    let container = container.map(|name| ("container".to_owned(), name.to_owned()));
    let query = query.into_iter().filter_map(|(name, value)| Some((respell(channel, &name)?.to_owned(), value)));
    Some(Stream {
        pod: ObjectKey::new(namespace, pod),
        channel,
        parameters: container.into_iter().chain(query).collect(),
    })
}

fn respell(channel: Channel, name: &str) -> Option<&str> {
    match (channel, name) {
        (Channel::Log, _) => LOG_PARAMETERS.contains(&name).then_some(name),
        (Channel::PortForward, "port") => Some("ports"),
        (Channel::PortForward, _) => None,
        (_, "input") => Some("stdin"),
        (_, "output") => Some("stdout"),
        (_, "error") => Some("stderr"),
        (_, "tty") | (Channel::Exec, "command") => Some(name),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_respelled_for_the_api_server() {
        for (call, expected) in [
            ("/containerLogs/n/p/c?follow=true&tailLines=0", "log n/p container=c follow=true tailLines=0"),
            ("/containerLogs/n/p/c?container=other&insecureSkipTLSVerifyBackend=true", "log n/p container=c"),
            (
                "/exec/n/p/c?command=ls&command=/&input=1&tty=1",
                "exec n/p container=c command=ls command=/ stdin=1 tty=1",
            ),
            ("/attach/n/p/c?output=1&error=1&command=ls", "attach n/p container=c stdout=1 stderr=1"),
            ("/portForward/n/p?port=80&input=1", "portforward n/p ports=80"),
            ("/exec/n/p?", "none"),
            ("/run/n/p/c?cmd=ls", "none"),
            ("/stats/summary?", "none"),
        ] {
            let (path, query) = call.split_once('?').unwrap();
            let query = query.split('&').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into()));
            let found = read(path, query.collect()).map_or("none".to_owned(), |stream| {
                let parameters = Vec::from_iter(stream.parameters.iter().map(|(k, v)| format!("{k}={v}")));
                format!("{} {} {}", stream.channel.subresource(), stream.pod, parameters.join(" "))
            });
            assert_eq!(found, expected, "{call}");
        }
    }
}
