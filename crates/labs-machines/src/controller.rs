//! The queue of machines, and the turn that each gets whoever makes it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use roadstead_api::hobbyfarm::names::{EVENT_LABEL, PROVISIONER_KEY, READY_LABEL, TERRAFORM_FINALIZER};
use roadstead_api::hobbyfarm::terraform::STATE_LABEL;
use roadstead_api::hobbyfarm::{VirtualMachine, phase};
use roadstead_labs_core::machines::{self, MachineConfig, Provisioner};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{ApiError, Events, LeaderQueue, Urgency, WorkQueue};

use crate::metrics::Counts;
use crate::pod::{self, Pods};
use crate::progress::Progress;
use crate::terraform::{self, Terraform};
use crate::{Context, Options, external, reference, time_left};

const WORKERS: usize = 32;
/// Each is a blocking thread that is busy for a fraction of a second.
const KEY_WORKERS: usize = 2;
/// How long a machine waits for its Environment and template, which come by other watches.
const SETTINGS_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    /// The machine of this name, and whatever an earlier one of the name has left.
    Machine(String),
    /// The homes in this cluster.
    Homes(String),
    /// The pods that pull images for this Reservation.
    Pull(String),
    /// The NetworkPolicies of this cluster.
    Policies(String),
}

/// A machine as last written. Each write of a turn moves it on.
pub(crate) type Machine = Arc<VirtualMachine>;

struct Controller {
    records: Records,
    events: Events,
    options: Options,
    pods: Pods,
    terraform: Terraform,
    starts: Counts<1>,
    failures: Counts<1>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Maker {
    Pod,
    Terraform,
    External,
}

impl Maker {
    /// Who has begun to make a machine. That stays so, however its settings change.
    fn at_work_on(machine: &VirtualMachine) -> Option<Self> {
        if machine.has_finalizer(pod::FINALIZER) || !machine.status.cluster.is_empty() {
            Some(Self::Pod)
        } else if !machine.spec.provision || !machine.label(PROVISIONER_KEY).is_empty() {
            Some(Self::External)
        } else if machine.has_finalizer(TERRAFORM_FINALIZER) || !machine.status.tfstate.is_empty() {
            Some(Self::Terraform)
        } else {
            None
        }
    }

    fn label(maker: Option<Self>) -> &'static str {
        match maker {
            Some(Self::Pod) => "pod",
            Some(Self::Terraform) => "terraform",
            Some(Self::External) => "external",
            None => "none",
        }
    }
}

pub(crate) fn start(context: Context, options: Options) {
    let (work, keys) = (LeaderQueue::new(), WorkQueue::new());
    follow(&context.records, &work);
    let count = |name, help| Counts::register(&context.metrics, name, help, ["provisioner"]);
    let controller = Arc::new(Controller {
        starts: count("labs_machine_starts", "Lab machines that came to run"),
        failures: count("labs_machine_failures", "Lab machines that failed"),
        pods: Pods::new(&context, &options, &work),
        terraform: Terraform { records: context.records.clone(), deadline: options.provision_deadline, keys },
        records: context.records,
        events: context.events,
        options,
    });
    let Context { fence, fleet, shutdown, .. } = context;
    shutdown.clone().spawn(async move {
        let ready = async {
            controller.records.synced().await;
            if let Some(fleet) = fleet {
                fleet.synced().await;
            }
            fence.opened().await;
        };
        if shutdown.unless_requested(ready).await.is_none() {
            return;
        }
        let work = work.open();
        wake_all(&controller.records, work);
        controller.pods.wake_all();
        let make_key = |name: String| {
            let (controller, work) = (controller.clone(), work.clone());
            async move {
                controller.terraform.make_key(&name).await?;
                work.add(Task::Machine(name), Urgency::Urgent);
                Ok(None)
            }
        };
        tokio::join!(
            work.run(WORKERS, &shutdown, |task| controller.clone().attend(task)),
            controller.terraform.keys.run(KEY_WORKERS, &shutdown, make_key),
        );
    });
}

/// Gives a turn to every machine and Reservation, and to the machine that each State names, which may be gone.
fn wake_all(records: &Records, work: &WorkQueue<Task>) {
    let (machines, states) = (records.machines.all(), records.states.all());
    let named = states.iter().filter_map(|state| terraform::machine_of(state.name()));
    let names = machines.iter().map(|machine| machine.name()).chain(named);
    names.for_each(|name| work.add(Task::Machine(name.into()), Urgency::Routine));
    records.reservations.all().iter().for_each(|it| work.add(Task::Pull(it.name().into()), Urgency::Routine));
}

/// Turns changes in the labs namespace into tasks.
fn follow(records: &Records, work: &LeaderQueue<Task>) {
    let (queue, table) = (work.clone(), records.machines.clone());
    records.machines.open();
    records.machines.observe(move |old, new| {
        let Some(machine) = new.or(old) else { return };
        let claim = &machine.spec.vm_claim_id;
        // A learner waits for one that is claimed and does not run yet.
        let is_awaited = !claim.is_empty() && machine.status.status != phase::RUNNING;
        queue.add(Task::Machine(machine.name().into()), if is_awaited { Urgency::Urgent } else { Urgency::Routine });
        if !claim.is_empty() && old.is_none_or(|old| old.spec.vm_claim_id != *claim) {
            let peers = Some(table.keyed(claim)).filter(|peers| peers.len() > 1);
            peers.iter().flatten().for_each(|peer| queue.add(Task::Machine(peer.name().into()), Urgency::Urgent));
        }
    });

    records.reservations.open();
    let (queue, tables) = (work.clone(), records.clone());
    let settings_changed = move || {
        let unstarted = tables.machines.all().into_iter().filter(|it| it.status.status != phase::RUNNING);
        unstarted.for_each(|machine| queue.add(Task::Machine(machine.name().into()), Urgency::Routine));
        tables.reservations.all().iter().for_each(|it| queue.add(Task::Pull(it.name().into()), Urgency::Routine));
    };
    let template_changed = settings_changed.clone();
    records.environments.observe(move |_, _| settings_changed());
    records.templates.observe(move |_, _| template_changed());

    let queue = work.clone();
    records.reservations.observe(move |old, new| {
        new.or(old).inspect(|reservation| queue.add(Task::Pull(reservation.name().into()), Urgency::Routine));
    });
    let (queue, reservations) = (work.clone(), records.reservations.clone());
    records.events.observe(move |old, new| {
        for reservation in new.or(old).map(|event| reservations.labelled(EVENT_LABEL, event.name())).iter().flatten() {
            queue.add(Task::Pull(reservation.name().into()), Urgency::Routine);
        }
    });

    let queue = work.clone();
    let state_changed = move |state: &str| {
        terraform::machine_of(state).inspect(|&machine| queue.add(Task::Machine(machine.into()), Urgency::Urgent));
    };
    let run_changed = state_changed.clone();
    records.states.observe(move |old, new| new.or(old).into_iter().for_each(|state| state_changed(state.name())));
    records.executions.observe(move |_, new| new.into_iter().for_each(|run| run_changed(run.label(STATE_LABEL))));
}

impl Controller {
    async fn attend(self: Arc<Self>, task: Task) -> Result<Option<Duration>> {
        match task {
            Task::Machine(name) => self.turn(&name).await.with_context(|| format!("cannot tend machine `{name}`")),
            Task::Homes(cluster) => self.pods.retire_homes(&cluster).await,
            Task::Pull(reservation) => self.pods.pull_ahead(&reservation).await,
            Task::Policies(cluster) => self.pods.restore_policies(&cluster).await,
        }
    }

    async fn turn(&self, name: &str) -> Result<Option<Duration>> {
        let swept = self.pods.sweep(name).await;
        self.terraform.sweep(name).await?;
        let tended = match self.records.machines.get(name) {
            Some(machine) if machine.is_deleting() => {
                self.terraform.remove(&machine).await?;
                self.pods.remove(&machine).await?
            }
            Some(machine) => self.tend(machine).await?,
            None => None,
        };
        Ok(swept?.into_iter().chain(tended).min())
    }

    async fn tend(&self, mut machine: Machine) -> Result<Option<Duration>> {
        let progress = match self.advance(&mut machine).await {
            Ok(progress) => progress,
            // What the API server finds malformed comes from the settings, and would be so every time.
            Err(error) if error.is_invalid() => Progress::Failed(format!("Its settings cannot be used: {error}")),
            Err(error) => return Err(error.into()),
        };
        let table = &self.records.machines;
        let machine = table.swap_status(&machine, |machine| progress.record(&mut machine.status)).await;
        let machine = match machine {
            Err(error) if error.is_not_found() => return Ok(None),
            written => written?,
        };
        let maker = [Maker::label(Maker::at_work_on(&machine))];
        if matches!(progress, Progress::Failed(_)) {
            self.failures.add(maker);
            self.events.warning(&reference(table.resource(), &*machine), "Failed", &machine.status.failure);
        }
        let is_ready = machines::is_running(&machine);
        if is_ready != (machine.label(READY_LABEL) == "true") {
            table.update(&machine, |it| it.set_label(READY_LABEL, machines::is_running(it))).await?;
            if is_ready {
                self.starts.add(maker);
            }
        }
        Ok(progress.look_again())
    }

    async fn advance(&self, machine: &mut Machine) -> Result<Progress, ApiError> {
        let maker = match Maker::at_work_on(machine) {
            _ if !machines::is_sound(machine) => return Ok(Progress::Unchanged(None)),
            Some(maker) => maker,
            // Its status, which names its Environment, is its creator's second write.
            None if machine.status.status != phase::READY_FOR_PROVISIONING => return Ok(Progress::Unchanged(None)),
            None => match config_of(&self.records, machine).map(|config| config.provisioner) {
                Ok(Provisioner::Pod) => Maker::Pod,
                Ok(Provisioner::Terraform) => Maker::Terraform,
                Ok(Provisioner::External(name)) => {
                    return Ok(Progress::Failed(format!("Its Environment has passed to the provisioner `{name}`")));
                }
                Err(progress) => return Ok(progress),
            },
        };
        match maker {
            Maker::Pod => self.pods.advance(machine).await,
            Maker::Terraform => self.terraform.advance(machine).await,
            Maker::External => Ok(external::judge(machine, self.options.provision_deadline, Timestamp::now())),
        }
    }
}

/// A machine's settings, or what their absence means for it.
pub(crate) fn config_of(records: &Records, machine: &VirtualMachine) -> Result<MachineConfig, Progress> {
    MachineConfig::of(records, &machine.status.environment_id, &machine.spec.vm_template_id).map_err(|error| {
        let left = time_left(machine.created(), SETTINGS_WAIT, Timestamp::now());
        Progress::until(left, format!("Its settings are missing: {error}"))
    })
}
