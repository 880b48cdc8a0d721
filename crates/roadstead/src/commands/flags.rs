//! Flags, and values of flags, that several commands have.

use std::collections::BTreeMap;

use anyhow::{Context as _, bail};
use jiff::tz::TimeZone;
use roadstead_api::reservation;
use roadstead_api::syntax::is_label_value;
use roadstead_planner::quantity;

use crate::error::UserError;

const GPU: &str = "nvidia.com/gpu";

/// The flag that says whose clock times are on.
#[derive(clap::Args)]
pub struct ZoneArgs {
    /// The time zone, such as Europe/Stockholm or UTC [default: this machine's]
    #[arg(long, value_name = "ZONE", value_parser = reservation::time_zone)]
    time_zone: Option<TimeZone>,
}

impl ZoneArgs {
    pub fn get(&self) -> TimeZone {
        self.time_zone.clone().unwrap_or_else(|| TimeZone::try_system().unwrap_or(TimeZone::UTC))
    }
}

/// The flags that say what one pod requests.
#[derive(clap::Args)]
pub struct RequestArgs {
    /// CPUs for each pod, such as 2 or 500m
    #[arg(long, value_name = "QUANTITY", allow_negative_numbers = true)]
    cpu: Option<String>,
    /// Memory for each pod, such as 4Gi
    #[arg(long, value_name = "QUANTITY", allow_negative_numbers = true)]
    memory: Option<String>,
    /// NVIDIA GPUs for each pod
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    gpu: Option<String>,
    /// Any other resource for each pod; may be repeated
    #[arg(long, value_name = "NAME=QUANTITY", value_parser = key_value)]
    resource: Vec<(String, String)>,
}

impl RequestArgs {
    /// The amounts, by resource.
    pub fn get(&self) -> anyhow::Result<BTreeMap<&str, &str>> {
        let named = [("cpu", &self.cpu), ("memory", &self.memory), (GPU, &self.gpu)];
        let named = named.into_iter().filter_map(|(resource, amount)| Some((resource, amount.as_deref()?)));
        let others = self.resource.iter().map(|(resource, amount)| (resource.as_str(), amount.as_str()));
        let mut requests = BTreeMap::new();
        for (resource, amount) in named.chain(others).map(|(resource, amount)| (resource, amount.trim())) {
            let units = quantity::parse(resource, amount)
                .with_context(|| UserError::new(format!("cannot use the request for {resource}")))?;
            // `512m` and `4` are valid, and mean half a byte and four bytes.
            if resource == "memory" && (amount.ends_with('m') || (1..1 << 20).contains(&units)) {
                bail!(
                    UserError::new(format!("`{amount}` of memory is too little to run anything"))
                        .with_hint("a bare number counts bytes, and `m` thousandths of one; write `512Mi` or `4Gi`")
                );
            }
            // Only CPU is read finely enough to show a fraction.
            let thousandths = quantity::parse("cpu", amount).unwrap_or(0);
            if resource.contains('/') && !thousandths.is_multiple_of(1000) {
                bail!(UserError::new(format!("{resource} comes in whole numbers, so `{amount}` cannot be granted")));
            }
            if requests.insert(resource, amount).is_some() {
                bail!(UserError::new(format!("{resource} is requested twice")));
            }
        }
        Ok(requests)
    }
}

/// Reads the value of a flag such as `--env KEY=VALUE`.
pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

/// Reads a name that goes in a label.
pub fn label_value(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && is_label_value(text);
    is_valid.then(|| text.to_owned()).ok_or("a name has up to 63 letters, digits, `-` and `.`")
}

/// Reads the name of a Reservation, which is both an object's name and a label's value.
pub fn reservation_name(text: &str) -> Result<String, &'static str> {
    let name = label_value(text.strip_prefix("reservation/").unwrap_or(text)).ok();
    name.filter(|name| !name.contains(|character: char| character == '_' || character.is_ascii_uppercase()))
        .ok_or("a name has up to 63 lower-case letters, digits, `-` and `.`")
}
