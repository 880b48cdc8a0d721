/** What the calendar draws for one cluster: its use over time, and a row for each reservation and job. */

import type { Calendar, CalendarWindow, ClusterCalendar, Job, Reservation } from "../../api/console";
import { amountOf } from "../../lib/quantity";
import { sortBy } from "../../lib/sort";
import type { Tone } from "../../ui";
import { overlaps, type Span } from "./span";

export type Purpose = Reservation["purpose"];

/** What takes room, from the bottom of the chart up. */
export const USES = {
  Running: { label: "Running", tone: "accent" },
  Work: { label: "Reserved", tone: "info" },
  Class: { label: "Class", tone: "violet" },
  Schedule: { label: "Schedule", tone: "ok" },
  Maintenance: { label: "Maintenance", tone: "warn" },
} as const satisfies Record<Purpose | "Running", { label: string; tone: Tone }>;

export type Use = keyof typeof USES;

/** A time in which nothing changes. What is taken and what is free add up to the capacity. */
export interface Slice extends Span {
  taken: Record<Use, number>;
  free: number;
}

export interface ReservationRow {
  uid: string;
  title: string;
  purpose: Purpose;
  /** Those in view, by start. */
  windows: [CalendarWindow, ...CalendarWindow[]];
}

export interface JobRow extends Span {
  job: Job;
  /** By its time limit, by giving back room that it borrowed, or at no known time. */
  ends: "limit" | "loan" | "never";
}

export function spanOfWindow({ start, end }: CalendarWindow): Span {
  return { start: Date.parse(start), end: Date.parse(end) };
}

/** A class or a schedule is known by its own name, and not by the one that it gave its Reservation. */
export function titleOf({ name, owner }: Pick<Reservation, "name" | "owner">): string {
  return owner ?? name;
}

export function reservationRows(cluster: ClusterCalendar, reservations: Reservation[], span: Span): ReservationRow[] {
  const known = new Map(reservations.map((reservation) => [reservation.uid, reservation]));
  const rows = new Map<string, ReservationRow>();
  for (const window of cluster.windows ?? []) {
    if (!overlaps(spanOfWindow(window), span)) continue;
    const { uid, pods } = window;
    const reservation = known.get(uid);
    const purpose = reservation?.purpose ?? (pods === undefined ? "Maintenance" : "Work");
    const row = rows.get(uid);
    if (row) row.windows.push(window);
    else rows.set(uid, { uid, title: titleOf(reservation ?? window), purpose, windows: [window] });
  }
  return [...rows.values()];
}

/** The jobs on a cluster, those with most of `resource` first. */
export function jobRows({ jobs }: Calendar, cluster: string, resource: string, span: Span): JobRow[] {
  const rows = jobs
    .filter((job) => job.cluster === cluster || job.sweep?.clusters.includes(cluster))
    .map((job): JobRow => {
      const [limit = Infinity, loan = Infinity] = [job.expectedEnd, job.borrowed?.until].map((time) =>
        time ? Date.parse(time) : undefined,
      );
      const ends = loan < limit ? "loan" : limit < Infinity ? "limit" : "never";
      return { job, start: job.admittedAt ? Date.parse(job.admittedAt) : 0, end: Math.min(limit, loan), ends };
    })
    .filter((row) => overlaps(row, span));
  return sortBy(rows, ({ job }) => amountOf(job.requests, resource), true);
}

/**
 * One resource's use within the span. Running work is cut to what reservations leave, since borrowers give way. Reserved
 * room whose window the person may not see counts as plain `Work`.
 */
export function slicesOf(cluster: ClusterCalendar, rows: ReservationRow[], resource: string, span: Span): Slice[] {
  const capacity = amountOf(cluster.capacity, resource);
  const windows = rows.flatMap(({ purpose, windows }) =>
    windows.map((window) => ({ purpose, amount: amountOf(window.requests, resource), ...spanOfWindow(window) })),
  );
  const changes = cluster.usage.map((use) => ({ ...use, time: Date.parse(use.from) }));
  // Where one window follows another of its size, the total does not change but the purpose may.
  const edges = [...changes.map(({ time }) => time), ...windows.flatMap(({ start, end }) => [start, end])];
  const times = [...new Set([span.start, ...edges.filter((time) => time > span.start && time < span.end)])];
  return times
    .sort((a, b) => a - b)
    .flatMap((start, index) => {
      const use = changes.findLast(({ time }) => time <= start);
      if (!use) return [];
      const reserved = Math.min(amountOf(use.reserved, resource), capacity);
      const running = Math.min(amountOf(use.running, resource), capacity - reserved);
      const taken = { Running: running, Work: reserved, Class: 0, Schedule: 0, Maintenance: 0 };
      for (const window of windows.filter((window) => window.start <= start && start < window.end)) {
        const amount = Math.min(window.amount, taken.Work);
        taken.Work -= amount;
        taken[window.purpose] += amount;
      }
      return [{ start, end: times[index + 1] ?? span.end, taken, free: capacity - reserved - running }];
    });
}
