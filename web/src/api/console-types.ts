// What the console's API takes and gives. Jobs, clusters, quotas, calendars and usage are the live API's own objects,
// as `crates/api/src/live` defines them.

/** RFC 3339. */
export type Time = string;
/** As Kubernetes writes it: `500m`, `4`, `16Gi`. */
export type Quantity = string;
/** By resource name: `cpu`, `memory`, `nvidia.com/gpu`. */
export type Quantities = Record<string, Quantity>;

export interface Named {
  namespace: string;
  name: string;
}

/** Names one object. With a `uid`, a later namesake is left alone. */
export interface Ref extends Named {
  uid?: string;
}

export interface Namespaces {
  /** Whether the person may list jobs in every namespace. */
  all: boolean;
  /** Those in which they may list any kind of job, reservations, schedules or Bastions, in order. */
  names: string[];
}

/** What the person may do in one namespace, or with none named, in at least one. For hiding pages and buttons. */
export interface Rights {
  listJobs: boolean;
  /** The kinds of job that they may cancel. */
  cancel: JobKind[];
  createJobs: boolean;
  editSweeps: boolean;
  readLogs: boolean;
  book: boolean;
  cancelReservations: boolean;
  listSchedules: boolean;
  runSchedules: boolean;
  listBastions: boolean;
  cutBastions: boolean;
  cutConnections: boolean;
}

export interface Cluster {
  metadata: { name: string };
  ready: boolean;
  /** Why it is not ready. */
  message?: string;
  version?: string;
  nodes: number;
  jobs: number;
  capacity: Quantities;
  used: Quantities;
}

/** A cohort, a ClusterQueue or a node of an MCAD tree, with all that is below it. */
export interface Quota {
  metadata: { name: string };
  quotaKind: "Cohort" | "ClusterQueue" | "Tree" | "SoftNode" | "HardNode";
  waiting: number;
  admitted: number;
  usage: { flavor?: string; resource: string; nominal: Quantity; used: Quantity; borrowed: Quantity }[];
  problems: string[];
  children: Quota[];
  /** In a ClusterQueue with caps or past use: its users, or only the person unless they may get the queue. */
  users?: QuotaUser[];
}

export interface QuotaUser {
  /** Absent for the jobs that have no author. */
  name?: string;
  waiting: number;
  admitted: number;
  used: Quantities;
  /** The most that they may use. `jobs` counts jobs. */
  cap: Quantities;
  /** Their largest mean share of any of the queue's resources, from 0 to 1. */
  pastUse?: number;
}

export interface LocalQueue extends Named {
  clusterQueue: string;
}

export type JobKind = "Job" | "AppWrapper" | "Sweep" | "JobSet" | "PyTorchJob" | "RayJob" | "RayCluster";
export type JobState = "Waiting" | "Starting" | "Running" | "Stopping" | "Unknown" | "Succeeded" | "Failed";

export interface JobRef extends Ref {
  kind?: JobKind;
  /** One task of a sweep, in place of the whole. */
  task?: number;
}

export interface Job {
  /** A task of a sweep may have no object, and then has only a name. */
  metadata: Ref & { creationTimestamp?: Time };
  jobKind: JobKind;
  author?: string;
  queue?: string;
  clusterQueue?: string;
  priority?: number;
  state: JobState;
  /** Why, as a CamelCase word. */
  reason?: string;
  /** Why, as a sentence. */
  message?: string;
  cluster?: string;
  /** Its place in its queue, from 1. */
  position?: number;
  pods: { wanted: number; pending: number; running: number; succeeded: number; failed: number };
  requests: Quantities;
  attempts: number;
  admittedAt?: Time;
  finishedAt?: Time;
  timeLimitSeconds?: number;
  expectedStart?: Time;
  /** What that start depends on, or why none is known, as phrases. */
  startDependsOn?: string[];
  expectedEnd?: Time;
  reservation?: string;
  /** Set while it runs on room that is reserved for others. */
  borrowed?: { until: Time; reservation?: string };
  preemptedBy?: string;
  /** Only from `getJob`, and only while it waits. */
  explanation?: Explanation;
  /** Once it has finished: how the pod ended that says most about it. */
  ending?: { reason: string; exitCode?: number; pod: string; container: string; node?: string; hasLog: boolean };
  /** Set on a sweep. Its requests and time limit are those of one task. */
  sweep?: SweepProgress;
  /** Set on a task of a sweep. */
  task?: { sweep: string; index: number };
}

/** The tasks that no count covers have not been queued yet. */
export interface SweepProgress {
  tasks: number;
  succeeded: number;
  failed: number;
  running: number;
  waiting: number;
  /** How many may wait or run at once. */
  limit: number;
  suspended: boolean;
  clusters: string[];
  /** By cause, and only from `getJob`. `indexes` are ranges, such as `1,4-6`. */
  failures?: { reason: string; exitCode?: number; count: number; indexes: string }[];
}

export interface Shortfall {
  resource: string;
  needs: Quantity;
  free: Quantity;
  short: Quantity;
}

export interface Explanation {
  position?: number;
  queueLength: number;
  /** Whether it waits until somebody changes the job, the quota or the fleet. */
  needsAction: boolean;
  waitingOn: string[];
  /** Where its author's cap leaves too little. `jobs` counts jobs. */
  userCap: Shortfall[];
  /** Its author's, where the queue weighs that. */
  pastUse?: number;
  /** `most` is what would be left if no job ran, given only when even that is too little. */
  quota: (Shortfall & { queue: string; flavor?: string; most?: Quantity })[];
  clusters: {
    name: string;
    fits: boolean;
    message: string;
    shortfalls: Shortfall[];
    bestNodeShortfalls: Shortfall[];
    /** `cause` follows "2 nodes": `cordoned`, `short of cpu`. */
    ruledOut: { nodes: number; cause: string }[];
  }[];
}

/** `state` puts running work first, then the queue in its order, then what ended last. */
export type JobSort = "state" | "created" | "name" | "namespace" | "queue" | "author" | "cluster" | "expectedStart";

export interface JobQuery {
  namespace?: string;
  /** Words that must all be in the name, namespace, author, queue, cluster or reason. */
  search?: string;
  state?: JobState[];
  kind?: JobKind;
  /** Lists the tasks of this sweep of the namespace. Otherwise tasks are counted in their sweep. */
  sweep?: string;
  /** A LocalQueue or a ClusterQueue. */
  queue?: string;
  cluster?: string;
  author?: string;
  /** `state` by default. */
  sort?: JobSort;
  descending?: boolean;
  offset?: number;
  /** 50 by default, and at most 500. */
  limit?: number;
}

export interface JobPage {
  items: Job[];
  /** How many match. */
  total: number;
  /** How many would match in each state, if `state` were not given. */
  states: Partial<Record<JobState, number>>;
  /** What there is to filter by, whatever the filters. */
  queues: string[];
  clusters: string[];
  authors: string[];
}

export interface LogOptions {
  pod?: string;
  container?: string;
  follow?: boolean;
  tailLines?: number;
}

/** The time to come on one cluster. */
export interface ClusterCalendar {
  metadata: { name: string };
  capacity: Quantities;
  /** Its use by everybody, from now on. Each entry holds until the next. */
  usage: { from: Time; running: Quantities; reserved: Quantities }[];
  /** The windows that the person may see, by start. */
  windows?: CalendarWindow[];
}

export interface CalendarWindow extends Named {
  uid: string;
  start: Time;
  end: Time;
  /** Maintenance has none. */
  pods?: number;
  nodes: number;
  requests: Quantities;
  risk?: string;
}

export interface Calendar {
  clusters: ClusterCalendar[];
  /** The admitted jobs that the person may see, the longest-lasting first, up to 200. */
  jobs: Job[];
  /** How many more there are. */
  moreJobs: number;
  /** Every Reservation that the person may see, refused ones too. A window has its Reservation's `uid`. */
  reservations: Reservation[];
}

export type Weekday = "Monday" | "Tuesday" | "Wednesday" | "Thursday" | "Friday" | "Saturday" | "Sunday";

export interface Booking extends Named {
  start: Time;
  end: Time;
  podSets: { count: number; requests: Quantities; nodeSelector?: Record<string, string> }[];
  /** A LocalQueue. Absent means the one named `default`. */
  queue?: string;
  /** Absent means any. */
  cluster?: string;
  /** `until` and `except` are dates, such as `2027-06-04`. */
  repeat?: { every: "Day" | "Week"; timeZone: string; weekdays?: Weekday[]; until?: string; except?: string[] };
}

/** Whether a booking fits. */
export interface Fit {
  fits: boolean;
  /** Where it does. */
  cluster?: string;
  /** Why it does not, as a CamelCase word and as a sentence. */
  reason?: string;
  message?: string;
  /** The earliest start at which it would. */
  earliestStart?: Time;
}

export interface Reservation extends Named {
  uid: string;
  purpose: "Work" | "Class" | "Schedule" | "Maintenance";
  /** The ScheduledEvent or Schedule that made it, and would make it again. */
  owner?: string;
  author?: string;
  phase: "Pending" | "Confirmed" | "Refused" | "Active" | "Finished";
  message?: string;
  /** The window that is open, or the next, or else the first. */
  start?: Time;
  end?: Time;
  repeats?: "Day" | "Week";
  cluster?: string;
  queue?: string;
}

export type Dimension = "group" | "user" | "cluster" | "flavor" | "kind" | "day" | "month";

/** `since` and `until` are dates in UTC, and both are included. */
export interface UsageQuery {
  namespace?: string;
  by: Dimension[];
  since?: string;
  until?: string;
}

/** Requests times hours, by resource name. Bytes count in GiB. */
export type Hours = Record<string, number>;

export interface UsageReport {
  by: Dimension[];
  /** These reach further than was asked where only a whole month's total is left. */
  since: string;
  until: string;
  /** If not, the rows hold only the groups that the person may see. */
  allGroups: boolean;
  /** Each has the fields that the report is `by`. What used nothing has no row. */
  rows: (Partial<Record<Dimension, string>> & { hours: Hours })[];
  total: Hours;
  /** The clusters whose latest use is missing, each with the time up to which it is known. */
  behind: Record<string, Time>;
}

export interface Schedule extends Named {
  uid: string;
  /** The cron expression. */
  schedule: string;
  timeZone?: string;
  suspended: boolean;
  /** What it runs: the one key of `spec.target`, such as `job` or `sql`. */
  target: string;
  /** The condition `Ready`: whether slots are claimed. */
  ready?: Condition;
  /** The condition `Healthy`: how runs go. */
  healthy?: Condition;
  nextTime?: Time;
  lastSuccessTime?: Time;
  missed: number;
  /** The newest first. Empty if the person may not list ScheduleRuns. */
  runs: ScheduleRun[];
}

export interface Condition {
  ok: boolean;
  reason: string;
  message: string;
}

export interface ScheduleRun {
  name: string;
  slot?: Time;
  /** Whether somebody asked for it, and not the calendar. */
  requested?: boolean;
  phase: "Pending" | "Starting" | "Running" | "Succeeded" | "Failed" | "Replaced" | "Skipped";
  reason?: string;
  message?: string;
  attempts?: number;
  startTime?: Time;
  finishTime?: Time;
  /** Such as `1m30s`. */
  duration?: string;
  work?: { kind: string; name: string };
  backup?: string;
}

export interface Bastion extends Named {
  uid: string;
  cluster: string;
  createdBy?: string;
  reason?: string;
  /** The ranges that may connect. */
  sources: string[];
  /** Empty means all. */
  nodes: string[];
  ready?: Condition;
  created?: Time;
  expires?: Time;
  /** Empty if the person may not list BastionConnections. */
  connections: BastionConnection[];
}

export interface BastionConnection extends Named {
  uid: string;
  /** The client's address and port. */
  source: string;
  node: string;
  /** The address and port that were dialled. */
  target: string;
  opened?: Time;
}
