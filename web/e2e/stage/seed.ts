// What is in the fleet when the specs begin. They may add to it under names of their own, and change none of it.
//
// | Namespace | Has |
// |---|---|
// | `genomics` | jobs `align` (runs), `assemble` (waits for quota), `index` (done); reservation `sequencing`; schedule `nightly-qc` |
// | `vision` | job `train` (runs); reservation `deadline`; schedule `refresh-data`; Bastion `disk-full` |
// | `hobbyfarm` | environment `pods`, scenario `first-steps`, and tomorrow's class `shell-101` |
// | `default` | the maintenance window `kernel-upgrade` |
//
// `genomics` and `vision` each have the LocalQueue `default`. The group and the ServiceAccount `member` may edit there.

import { readFile } from "node:fs/promises";

import { apply, kubectl, roadstead, until } from "./commands";

/** A Kubernetes administrator, and the labs account of one. */
export const OPERATOR = { email: "operator@example.org", password: "correct horse battery" };

/** In free text: a line of `align`'s log, and the Bastion's reason. It must show as it stands. */
export const MARKUP = "<img src=x onerror=alert(1)>";

const GPU = "nvidia.com/gpu";
const PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";
const KUEUE = "kueue.x-k8s.io/v1beta2";
const OURS = "roadstead.dev/v1alpha1";
const RBAC = "rbac.authorization.k8s.io";
/** Read once, so that a test that runs past midnight keeps its dates. */
const TODAY = new Date().setUTCHours(0, 0, 0, 0);

type Requests = Record<string, string | number>;

export async function seed(): Promise<void> {
  await Promise.all([
    apply(["genomics", "vision"].flatMap(team).concat(quota())),
    kubectl("apply -n hobbyfarm -f examples/labs/environment.yaml"),
    roadstead("lab apply first-steps examples/labs/first-steps"),
    roadstead(`lab admin ${OPERATOR.email} --password-stdin`, OPERATOR.password),
  ]);
  const ticks = "while true; do echo step $((i=i+1)); sleep 5; done";
  await apply([
    job("genomics", "index", "echo indexed", { cpu: 1, memory: "1Gi" }, 1),
    job("genomics", "align", `echo '${MARKUP}'; ${ticks}`, { cpu: 6, memory: "16Gi" }, 9),
    job("vision", "train", ticks, { cpu: 4, memory: "16Gi", [GPU]: 2 }, 20),
    schedule("genomics", "nightly-qc", "30 2 * * *"),
    schedule("vision", "refresh-data", "0 6 * * 1"),
    bastion(),
  ]);
  await until("the long jobs run", async () => {
    const { items } = JSON.parse(await roadstead("jobs -A -o json")) as { items: { state: string }[] };
    return items.filter((it) => it.state === "Running").length >= 2 && items.some((it) => it.state === "Succeeded");
  });
  await Promise.all([
    roadstead("schedule run nightly-qc -n genomics"),
    apply([job("genomics", "assemble", ticks, { cpu: 8, memory: "16Gi" }, 6), ...bookings()]),
    scheduleClass(),
  ]);
  await kubectl("wait reservations -A --all --for condition=Confirmed --timeout 100s");
}

/** A queued Job of one pod, with a time limit in hours. */
export function job(namespace: string, name: string, script: string, requests: Requests, hours: number): object {
  const labels = { "kueue.x-k8s.io/queue-name": "default", "kueue.x-k8s.io/max-exec-time-seconds": `${hours * 3600}` };
  const spec = { suspend: true, template: pod(script, requests) };
  return { apiVersion: "batch/v1", kind: "Job", metadata: { namespace, name, labels }, spec };
}

/** A full hour in UTC, so many days from today. */
export function at(days: number, hour: number): string {
  const time = new Date(TODAY);
  time.setUTCHours(24 * days + hour, 0, 0, 0);
  return time.toISOString().replace(".000", "");
}

function object(apiVersion: string, kind: string, key: string, content: object = {}): object {
  const [name, namespace] = key.split("/").reverse();
  return { apiVersion, kind, metadata: { name, namespace }, ...content };
}

function pod(script: string, requests: Requests): object {
  const resources = { requests, limits: GPU in requests ? { [GPU]: requests[GPU] } : {} };
  const containers = [{ name: "main", image: "busybox:1.37", command: ["sh", "-c", script], resources }];
  return { spec: { restartPolicy: "Never", terminationGracePeriodSeconds: 1, containers } };
}

function team(name: string): object[] {
  const subjects = [
    { kind: "ServiceAccount", name: "member", namespace: name },
    { kind: "Group", name, apiGroup: RBAC },
  ];
  const roleRef = { apiGroup: RBAC, kind: "ClusterRole", name: "edit" };
  return [
    object("v1", "Namespace", name),
    object("v1", "ServiceAccount", `${name}/member`),
    object(`${RBAC}/v1`, "RoleBinding", `${name}/members`, { roleRef, subjects }),
  ];
}

function quota(): object[] {
  const queue = (name: string, namespace: string, cpu: number, memory: string, gpus: number) => {
    const resources = [
      { name: "cpu", nominalQuota: cpu, borrowingLimit: 2 },
      { name: "memory", nominalQuota: memory },
      { name: GPU, nominalQuota: gpus },
    ];
    const resourceGroups = [{ coveredResources: ["cpu", "memory", GPU], flavors: [{ name: "any", resources }] }];
    return [
      object(KUEUE, "ClusterQueue", name, { spec: { cohortName: "campus", namespaceSelector: {}, resourceGroups } }),
      object(KUEUE, "LocalQueue", `${namespace}/default`, { spec: { clusterQueue: name } }),
    ];
  };
  return [
    object(KUEUE, "ResourceFlavor", "any"),
    ...queue("life-science", "genomics", 10, "48Gi", 2),
    ...queue("machine-learning", "vision", 14, "48Gi", 5),
    ...queue("teaching", "hobbyfarm", 8, "32Gi", 1),
  ];
}

function schedule(namespace: string, name: string, schedule: string): object {
  const target = { job: { spec: { template: pod("echo checked", { cpu: "100m" }) } } };
  return object(OURS, "Schedule", `${namespace}/${name}`, { spec: { schedule, timeZone: "Europe/Stockholm", target } });
}

function bastion(): object {
  const ingress = [{ ipBlock: { cidr: "192.0.2.7/32" } }];
  const spec = { shootRef: { name: "hub" }, sshPublicKey: PUBLIC_KEY, ingress, reason: `A full disk ${MARKUP}` };
  return object("operations.gardener.cloud/v1alpha1", "Bastion", "vision/disk-full", { spec });
}

function bookings(): object[] {
  const book = (key: string, start: string, end: string, rest: object) =>
    object(OURS, "Reservation", key, { spec: { start, end, ...rest } });
  return [
    book("genomics/sequencing", at(2, 7), at(2, 16), { podSets: [{ count: 2, requests: { cpu: 4, memory: "8Gi" } }] }),
    book("vision/deadline", at(3, 6), at(4, 18), {
      podSets: [{ count: 3, requests: { cpu: 4, memory: "8Gi", [GPU]: 1 } }],
    }),
    book("default/kernel-upgrade", at(5, 4), at(5, 10), { maintenance: { cluster: "hub", nodes: ["hub-node-1"] } }),
  ];
}

async function scheduleClass(): Promise<void> {
  const example = await readFile(new URL("../../../examples/labs/class.yaml", import.meta.url), "utf8");
  const times = example.replace("2027-03-02T09:00:00Z", at(1, 12)).replace("2027-03-02T10:00:00Z", at(1, 15));
  await kubectl("apply -n hobbyfarm -f -", times);
}
