//! The end of a log that was kept when its job finished.

use axum::body::Bytes;
use roadstead_api::live::{Ending, LogOptions};
use roadstead_api::names::LOG_TAIL_ANNOTATION;
use serde::Deserialize;

use super::Failure;
use crate::Queue;
use crate::ending::sealed_for;
use crate::workload::{Metadata, Workload};

/// It is for those who may read the logs of the job's namespace, and no others.
#[derive(Clone)]
pub(super) struct Kept {
    pub pod: String,
    /// The lines that were asked for, after one which says that they are not the whole.
    pub text: Bytes,
}

impl Kept {
    /// That of a job. The queue's record does not hold it, so this asks the hub.
    pub async fn of_job(queue: &Queue, job: &Workload, options: &LogOptions) -> Result<Option<Kept>, Failure> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        let Some(ending) = job.ending.as_ref().filter(|ending| ending.has_log) else { return Ok(None) };
        let raw = queue.fleet.hub_connection().get_opt(&job.kind.resource(), &job.object).await?;
        let hidden = raw.and_then(|raw| raw.parse::<Object>().ok()?.metadata.annotations.remove(LOG_TAIL_ANNOTATION));
        Ok(hidden.and_then(|hidden| Kept::open(queue, &job.object.namespace, job.uid(), ending, &hidden, options)))
    }

    /// Decrypts it, unless `options` ask for another pod or container.
    pub fn open(
        queue: &Queue,
        namespace: &str,
        uid: &str,
        Ending { pod, container, .. }: &Ending,
        hidden: &str,
        options: &LogOptions,
    ) -> Option<Kept> {
        let allows = |wanted: &Option<String>, name: &String| wanted.as_ref().is_none_or(|wanted| wanted == name);
        if !allows(&options.pod, pod) || !allows(&options.container, container) {
            return None;
        }
        let tail = queue.authority.as_ref()?.seal.decrypt(&sealed_for(namespace, uid), hidden)?;
        let note = format!("roadstead: only the end of this log is kept (pod {pod}, container {container})\n");
        Some(Kept { pod: pod.clone(), text: [note.as_bytes(), &last_lines(&tail, options.tail_lines)].concat().into() })
    }
}

fn last_lines(log: &[u8], count: Option<u32>) -> Vec<u8> {
    let lines: Vec<_> = log.split_inclusive(|byte| *byte == b'\n').collect();
    let mut text = lines[count.map_or(0, |count| lines.len().saturating_sub(count as usize))..].concat();
    if text.last().is_some_and(|last| *last != b'\n') {
        text.push(b'\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_whole() {
        for (count, text) in [(None, "a\nb\nc\n"), (Some(9), "a\nb\nc\n"), (Some(2), "b\nc\n"), (Some(0), "")] {
            assert_eq!(last_lines(b"a\nb\nc", count), text.as_bytes());
        }
    }
}
