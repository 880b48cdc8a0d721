// The client of the console's API. Kubernetes RBAC decides every answer.
//
// Where a namespace is optional, leaving it out means all that the person may see. A failure is a `ConsoleError`.

import type * as Api from "./console-types";
import { type Call, json } from "./http";
import { sendAsUser } from "./session";

export type * from "./console-types";
export { ConsoleError } from "./http";
export type { Config, Session, Start } from "./session";
export {
  currentSession,
  forgetLabsAccount,
  onSessionChange,
  signInWithPassword,
  signInWithProvider,
  signInWithToken,
  signOut,
  start,
} from "./session";

type Signal = AbortSignal | undefined;

const get = <T>(path: string, query: object, signal: Signal) => json<T>(sendAsUser(path, { query, signal }));

const pathOf = (kind: string, { namespace, name }: Api.Named) =>
  `${kind}/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`;

export const getNamespaces = (signal?: Signal) => get<Api.Namespaces>("namespaces", {}, signal);

export const getRights = (namespace?: string, signal?: Signal) => get<Api.Rights>("rights", { namespace }, signal);

export const getClusters = (signal?: Signal) => get<Api.Cluster[]>("clusters", {}, signal);

/** The root of each tree. */
export const getQuotas = (signal?: Signal) => get<Api.Quota[]>("quotas", {}, signal);

export const getLocalQueues = (namespace?: string, signal?: Signal) =>
  get<Api.LocalQueue[]>("queues", { namespace }, signal);

export const getJobs = (query: Api.JobQuery, signal?: Signal) => get<Api.JobPage>("jobs", query, signal);

/** One job, with why it waits. */
export const getJob = (job: Api.JobRef, signal?: Signal) =>
  get<Api.Job>(pathOf("jobs", job), { kind: job.kind, task: job.task }, signal);

/** A job's log, piece by piece. With several pods, each line is led by its pod's name. */
export async function* readLog(job: Api.JobRef, options: Api.LogOptions, signal?: Signal): AsyncGenerator<string> {
  const query = { kind: job.kind, task: job.task, ...options };
  const { body } = await sendAsUser(`${pathOf("jobs", job)}/log`, { query, signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) yield piece.value;
  } finally {
    await reader?.cancel().catch(() => undefined);
  }
}

export const cancelJob = (job: Api.JobRef & { kind: Api.JobKind }) =>
  change(pathOf("jobs", job), { method: "DELETE", query: { kind: job.kind, uid: job.uid, task: job.task } });

/** Runs a sweep's failed tasks again. */
export const retrySweep = (sweep: Api.Named) => change(`${pathOf("sweeps", sweep)}/retry`, { method: "POST" });

/** From now until `until`: a week by default, and at most 366 days. */
export const getCalendar = (query: { namespace?: string; until?: Api.Time }, signal?: Signal) =>
  get<Api.Calendar>("calendar", query, signal);

/** Whether a booking would fit now. It books nothing, and its `name` may be empty. */
export const checkBooking = (booking: Api.Booking, signal?: Signal) =>
  json<Api.Fit>(sendAsUser("reservations", { method: "POST", query: { dryRun: true }, body: booking, signal }));

/** Books, and waits for the ledger's verdict. A booking that does not fit leaves nothing behind. */
export async function book(booking: Api.Booking): Promise<Api.Fit> {
  return json<Api.Fit>(sendAsUser("reservations", { method: "POST", body: booking })).finally(refresh);
}

export const cancelReservation = (reservation: Api.Ref) => remove("reservations", reservation);

export const getUsage = (query: Api.UsageQuery, signal?: Signal) => get<Api.UsageReport>("usage", query, signal);

export const getSchedules = (namespace?: string, signal?: Signal) =>
  get<Api.Schedule[]>("schedules", { namespace }, signal);

export const runScheduleNow = (schedule: Api.Named) =>
  change(`${pathOf("schedules", schedule)}/run`, { method: "POST" });

export const getBastions = (namespace?: string, signal?: Signal) =>
  get<Api.Bastion[]>("bastions", { namespace }, signal);

/** Ends the access, and all its connections. */
export const cutBastion = (bastion: Api.Ref) => remove("bastions", bastion);

/** Ends one connection. Its owner can connect again. */
export const cutConnection = (connection: Api.Ref) => remove("bastion-connections", connection);

function remove(kind: string, object: Api.Ref): Promise<void> {
  return change(pathOf(kind, object), { method: "DELETE", query: { uid: object.uid } });
}

async function change(path: string, call: Call): Promise<void> {
  await sendAsUser(path, call).finally(refresh);
}

/** What is known of something that is followed. After a failure, `data` is the last that was loaded. */
export interface Live<T> {
  data?: T;
  error?: Error;
}

const followers = new Set<() => void>();

/** Loads everything that is followed again, now. Every write does this by itself. */
export function refresh(): void {
  for (const wake of followers) wake();
}

/**
 * Loads now, and every `period` milliseconds while the tab is visible. `listener` hears only of changes. Returns the
 * way to stop.
 *
 * It asks again and again because a browser gives one host six connections, which streams in open tabs would use up.
 * The server answers all tabs from one copy.
 */
export function follow<T>(
  load: (signal: AbortSignal) => Promise<T>,
  listener: (live: Live<T>) => void,
  period = 2000,
): () => void {
  let live: Live<T> = {};
  let shown: string | undefined;
  let timer: ReturnType<typeof setTimeout> | undefined;
  let current: AbortController | undefined;

  const turn = async () => {
    halt();
    const { signal } = (current = new AbortController());
    const next: Live<T> = await load(signal).then(
      (data) => ({ data }),
      (error: unknown) => ({ ...live, error: error instanceof Error ? error : new Error(String(error)) }),
    );
    if (signal.aborted) return;
    timer = setTimeout(wakeIfVisible, period);
    const text = JSON.stringify([next.data, next.error?.message]);
    if (text === shown) return;
    [live, shown] = [next, text];
    listener(live);
  };
  const halt = () => {
    clearTimeout(timer);
    current?.abort();
  };
  const wake = () => void turn();
  const wakeIfVisible = () => {
    if (!document.hidden) wake();
  };

  followers.add(wake);
  document.addEventListener("visibilitychange", wakeIfVisible);
  wake();
  return () => {
    followers.delete(wake);
    document.removeEventListener("visibilitychange", wakeIfVisible);
    halt();
  };
}
