//! The flags of the labs component.

use std::net::SocketAddr;
use std::time::Duration;

use clap::ArgAction;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser, RangedU64ValueParser};
use ipnet::IpNet;
use roadstead_api::cidr::range;
use roadstead_api::duration;
use roadstead_api::syntax::is_dns_label;
use roadstead_labs_machines::DEFAULT_TOFU_IMAGE;

use crate::controller::settings::{address, period};

/// The parts of the component, which can be separate processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    Controllers,
    Api,
    Shell,
}

/// Whether classes book their room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Booking {
    /// They do, and go ahead unbooked if no ledger answers
    Auto,
    /// They wait for the ledger's answer
    Required,
    /// They do not
    Off,
}

/// The flags that decide which rights labs needs, and where. `roadstead rbac` takes them too.
#[derive(Clone, Debug, clap::Args)]
pub struct Reach {
    /// Where the objects of labs are, and its pod machines
    #[arg(long, env = "ROADSTEAD_LABS_NAMESPACE", value_name = "NAME", default_value = "hobbyfarm")]
    #[arg(value_parser = namespace)]
    pub labs_namespace: String,
    /// Carry out Terraform States as OpenTofu Jobs, where no Terraform controller does
    #[arg(long, env = "ROADSTEAD_LABS_RUN_TERRAFORM", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub labs_run_terraform: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "labs")]
pub struct Settings {
    #[command(flatten)]
    pub reach: Reach,
    /// The parts to run. A process without the controllers takes no Lease
    #[arg(long, env = "ROADSTEAD_LABS_PARTS", value_name = "LIST", default_value = "controllers,api,shell")]
    #[arg(value_delimiter = ',')]
    pub labs_parts: Vec<Part>,
    /// The ranges of proxies whose X-Forwarded-For is believed
    #[arg(long, env = "ROADSTEAD_HTTP_TRUSTED_PROXIES", value_name = "LIST", value_delimiter = ',', value_parser = range)]
    pub http_trusted_proxies: Vec<IpNet>,
    /// For terminals and the machines' own pages
    #[arg(long, env = "ROADSTEAD_SHELL_LISTEN", value_name = "ADDRESS", default_value = ":8001", value_parser = address)]
    pub shell_listen: SocketAddr,
    /// Where browsers reach that listener, for Environments with no `ws_endpoint` [default outside a pod: its address]
    #[arg(long, env = "ROADSTEAD_SHELL_ADVERTISE", value_name = "HOST[:PORT]", value_parser = authority)]
    pub shell_advertise: Option<String>,
    /// Serve each machine's pages from MACHINE.DOMAIN, so that browsers keep them apart
    #[arg(long, env = "ROADSTEAD_SHELL_MACHINE_DOMAIN", value_name = "DOMAIN[:PORT]", value_parser = authority)]
    pub shell_machine_domain: Option<String>,
    /// The Guacamole tunnel, for remote desktops
    #[arg(long, env = "ROADSTEAD_SHELL_GUACAMOLE", value_name = "HOST:PORT", value_parser = authority)]
    pub shell_guacamole: Option<String>,
    /// The most terminals and desktops on this replica
    #[arg(long, env = "ROADSTEAD_SHELL_MAX_TERMINALS", value_name = "N", default_value = "2000")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    pub shell_max_terminals: usize,
    /// Whether classes with pod machines make a Reservation
    #[arg(long, env = "ROADSTEAD_LABS_BOOKING", value_name = "MODE", default_value = "auto")]
    pub labs_booking: Booking,
    /// How long before a class its machines are made
    #[arg(long, env = "ROADSTEAD_LABS_LEAD", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = duration::parse)]
    pub labs_lead: Duration,
    /// How long before that their images are pulled; 0s is not at all
    #[arg(long, env = "ROADSTEAD_LABS_PULL_AHEAD", value_name = "DURATION", default_value = "30m")]
    #[arg(value_parser = duration::parse)]
    pub labs_pull_ahead: Duration,
    /// How long a pod machine may take to start, once it has a node
    #[arg(long, env = "ROADSTEAD_LABS_POD_TIMEOUT", value_name = "DURATION", default_value = "10m")]
    #[arg(value_parser = period)]
    pub labs_pod_timeout: Duration,
    /// How long a Terraform or external machine may take
    #[arg(long, env = "ROADSTEAD_LABS_PROVISION_TIMEOUT", value_name = "DURATION", default_value = "20m")]
    #[arg(value_parser = period)]
    pub labs_provision_timeout: Duration,
    /// The image of OpenTofu Jobs
    #[arg(long, env = "ROADSTEAD_LABS_TOFU_IMAGE", value_name = "IMAGE", default_value = DEFAULT_TOFU_IMAGE)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub labs_tofu_image: String,
    /// Create HobbyFarm's default Roles where they are absent
    #[arg(long, env = "ROADSTEAD_LABS_DEFAULT_ROLES", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub labs_default_roles: bool,
    /// Answer in the shapes that HobbyFarm's learner UI needs before v3.2
    #[arg(long, env = "ROADSTEAD_LABS_LEGACY_REPLIES", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub labs_legacy_replies: bool,
    /// Accept tokens that HobbyFarm issued. Whoever can read a User can make one, so turn it off a day after moving
    #[arg(long, env = "ROADSTEAD_LABS_LEGACY_TOKENS", value_name = "BOOL", default_value = "false")]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub labs_legacy_tokens: bool,
    /// What only Gargantua's environment can set.
    #[arg(skip)]
    pub gargantua: Gargantua,
}

/// What only Gargantua's environment can set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gargantua {
    /// What the names of pooled machines begin with.
    pub scheduled_prefix: Option<String>,
    /// What the names of claims, and of machines that are made for them, begin with.
    pub dynamic_prefix: Option<String>,
    /// Dialled in place of every machine's own host.
    pub ssh_host: Option<String>,
    /// Dialled in place of every machine's own port.
    pub ssh_port: Option<u16>,
    /// Whether the account may not even read Reservations.
    pub lacks_reservations: bool,
}

impl Settings {
    pub fn runs(&self, part: Part) -> bool {
        self.labs_parts.contains(&part)
    }
}

/// Reads a namespace's name, or what may begin an object's.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.to_owned()).ok_or("it must be up to 63 lower-case letters, digits and dashes")
}

/// Reads `HOST[:PORT]`.
pub fn authority(text: &str) -> Result<String, &'static str> {
    let is_bare = text.parse::<axum::http::uri::Authority>().is_ok() && !text.contains('@');
    is_bare.then(|| text.to_owned()).ok_or("write it as HOST or HOST:PORT, with no scheme or path")
}
