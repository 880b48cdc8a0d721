//! Makes a Job from an image, a command and the resources of one pod.

use serde_json::{Value, json};

use crate::commands::{RequestArgs, key_value};

/// The most pods that Kubernetes allows an indexed Job to run at once.
const MOST_PODS: i64 = 100_000;

/// Leaves room in a 63-character name for the random ending and a pod's index.
const LONGEST_STEM: usize = 40;

/// The flags that describe a job without a manifest.
#[derive(clap::Args)]
#[command(next_help_heading = "A job without a manifest")]
// clap leaves the group of a struct that flattens another empty.
#[group(args = ["image", "name", "pods", "retries", "cpu", "memory", "gpu", "resource", "env", "command"])]
pub struct ImageArgs {
    /// The container image
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The job's name [default: the image's, with a random ending]
    #[arg(long)]
    name: Option<String>,
    /// How many pods run together; each finds its index in JOB_COMPLETION_INDEX [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_PODS))]
    pods: Option<u32>,
    /// How many times a pod that fails is run again [default: 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    retries: Option<i32>,
    #[command(flatten)]
    requests: RequestArgs,
    /// An environment variable; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = key_value)]
    env: Vec<(String, String)>,
    /// The command and its arguments [default: the image's own]
    #[arg(last = true)]
    command: Vec<String>,
}

impl ImageArgs {
    /// The Job, if an image was given. Without `--retries`, a pod that fails also fails the job.
    pub fn job(&self) -> anyhow::Result<Option<Value>> {
        let Some(image) = &self.image else { return Ok(None) };
        let mut container = json!({ "name": "main", "image": image });
        if !self.command.is_empty() {
            container["command"] = json!(self.command);
        }
        if !self.env.is_empty() {
            container["env"] = self.env.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        }
        for (resource, amount) in self.requests.get()? {
            container["resources"]["requests"][resource] = amount.into();
            // Kubernetes wants a limit equal to the request for what cannot be overcommitted.
            if resource.contains('/') || resource.starts_with("hugepages-") {
                container["resources"]["limits"][resource] = amount.into();
            }
        }

        let pods = self.pods.unwrap_or(1);
        Ok(Some(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": match &self.name {
                Some(name) => json!({ "name": name }),
                None => json!({ "generateName": format!("{}-", stem(image)) }),
            },
            "spec": {
                "parallelism": pods,
                "completions": pods,
                "completionMode": if pods > 1 { "Indexed" } else { "NonIndexed" },
                "backoffLimit": self.retries.unwrap_or(0),
                "template": { "spec": { "restartPolicy": "Never", "containers": [container] } },
            },
        })))
    }
}

/// The start of a name for a job: `pytorch` for `example.com/lab/pytorch:2.4`.
fn stem(image: &str) -> String {
    let repository = image.split('@').next().unwrap_or(image);
    let last_part = repository.rsplit('/').next().unwrap_or(repository);
    let characters = last_part.chars().take_while(|character| *character != ':').take(LONGEST_STEM);
    let stem: String =
        characters.map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect();
    Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("job").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_image_gives_a_valid_start_of_a_name() {
        for (image, expected) in [
            ("busybox", "busybox"),
            ("example.com:5000/lab/My_Model:2.4", "my-model"),
            ("lab/train@sha256:0a/b", "train"),
            ("__:1", "job"),
        ] {
            assert_eq!(stem(image), expected);
        }
    }
}
