//! Labs as its users meet it: the objects that an operator applies, and a browser's calls to the API and the shell.

mod client;
mod terminal;

use anyhow::Result;
use jiff::Timestamp;
use roadstead_api::hobbyfarm::{encode, time};
use serde_json::{Value, json};

pub use self::client::{Account, Reply, Site};
pub use self::terminal::Terminal;
use crate::{Cluster, Object, manifest};

/// The labs namespace.
pub const NAMESPACE: &str = "hobbyfarm";

/// The password of every [`user`].
pub const PASSWORD: &str = "correct horse";

/// An object of `hobbyfarm.io/v1` that has only a name.
pub fn object(kind: &str, name: &str) -> Object {
    manifest::object("hobbyfarm.io/v1", kind, name).in_namespace(NAMESPACE)
}

/// A template, and an environment of the same name that offers 1,000 of it with these settings.
pub fn machine_type(name: &str, image: &str, settings: Value) -> [Object; 2] {
    let template = json!({"name": name, "image": image, "config_map": settings});
    let environment = json!({"template_mapping": {name: {}}, "count_capacity": {name: 1000}});
    [object("VirtualMachineTemplate", name).spec(template), object("Environment", name).spec(environment)]
}

/// A scenario of one step, on one machine that is called `box` and is of the [`machine_type`] of the same name.
pub fn scenario(name: &str) -> Object {
    let steps = json!([{"title": encode("Begin"), "content": encode("Type something.")}]);
    object("Scenario", name).spec(json!({"name": encode(name), "steps": steps, "virtualmachines": [{"box": name}]}))
}

/// An event of an hour from now, for the [`scenario`] of the same name. The name is its access code too.
pub fn event(name: &str, machines: usize) -> Object {
    let now = Timestamp::now();
    object("ScheduledEvent", name).spec(json!({
        "event_name": name,
        "access_code": name,
        "start_time": time::format(now),
        "end_time": time::format(now + jiff::SignedDuration::from_hours(1)),
        "required_vms": {name: {name: machines}},
        "scenarios": [name],
        "restricted_bind": true,
        "restricted_bind_value": name,
    }))
}

/// A user who holds a code. The hash is the cheapest there is, so that hundreds can sign in quickly.
pub fn user(name: &str, code: &str) -> Result<Object> {
    let spec = json!({"email": name, "password": bcrypt::hash(PASSWORD, 4)?, "access_codes": [code]});
    Ok(object("User", name).spec(spec).with(json!({"apiVersion": "hobbyfarm.io/v2"})))
}

/// The objects of one of HobbyFarm's kinds that have `labels`.
pub async fn list(hub: &Cluster, kind: &str, labels: &str) -> Result<Vec<Object>> {
    hub.list(&hub.resource("hobbyfarm.io/v1", kind).await?, NAMESPACE, labels).await
}

/// Waits until an event's machines are ready. Patience is for each further machine, so a class may have any size.
pub async fn until_ready(hub: &Cluster, event: &Object) -> Result<Object> {
    let is_ready = |event: &Object| event.0["status"]["ready"] == true;
    // The message begins "36 of 100 machines are ready".
    let machines =
        |event: &Object| event.condition("Ready")["message"].as_str()?.split(' ').next()?.parse::<u32>().ok();
    let mut so_far = None;
    loop {
        let found = hub.until(event, "is ready", |event| is_ready(event) || machines(event) > so_far).await?;
        if is_ready(&found) {
            return Ok(found);
        }
        so_far = machines(&found);
    }
}
