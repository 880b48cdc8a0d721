import { expect, test } from "vitest";
import type { Calendar, CalendarWindow, ClusterCalendar, Job, Reservation } from "../../api/console";
import { HOUR } from "../../lib/format";
import { jobRows, reservationRows, slicesOf } from "./rows";

const time = (hour: number): string => new Date(hour * HOUR).toISOString();
const span = { start: 0, end: 10 * HOUR };

function window(uid: string, start: number, end: number, cpu: number): CalendarWindow {
  const requests = { cpu: String(cpu) };
  return { namespace: "lab", name: uid, uid, start: time(start), end: time(end), pods: 1, nodes: 1, requests };
}

/** Ten CPUs. Each entry of `usage` is an hour, what runs from then, and what is reserved. */
function cluster(usage: [number, number, number][], windows?: CalendarWindow[]): ClusterCalendar {
  const entries = usage.map(([hour, running, reserved]) => ({
    from: time(hour),
    running: { cpu: String(running) },
    reserved: { cpu: String(reserved) },
  }));
  return { metadata: { name: "east" }, capacity: { cpu: "10" }, usage: entries, windows };
}

const reservations = [{ uid: "course", purpose: "Class" }] as Reservation[];

function draw(cluster: ClusterCalendar, shown = span): string[] {
  return slicesOf(cluster, reservationRows(cluster, reservations, shown), "cpu", shown).map(
    ({ start, end, taken, free }) => {
      const uses = Object.entries({ ...taken, free }).filter(([, amount]) => amount > 0);
      return `${start / HOUR}-${end / HOUR} ${uses.flat().join(" ")}`;
    },
  );
}

test("running work gives way to a reservation, and nothing is drawn before now", () => {
  // prettier-ignore
  const east = cluster([[1, 8, 0], [4, 8, 6], [6, 3, 0]], [window("course", 4, 6, 6)]);
  expect(draw(east)).toEqual(["1-4 Running 8 free 2", "4-6 Running 4 Class 6", "6-10 Running 3 free 7"]);
});

test("room that is reserved by windows which the person may not see is still taken", () => {
  expect(draw(cluster([[0, 0, 7]], [window("course", 0, 12, 2)]))).toEqual(["0-10 Work 5 Class 2 free 3"]);
});

test("a window that follows another of its size has its own colour", () => {
  const east = cluster([[0, 0, 4]], [window("course", 0, 5, 4), window("paper", 5, 10, 4)]);
  expect(draw(east)).toEqual(["0-5 Class 4 free 6", "5-10 Work 4 free 6"]);
});

test("a later span starts with the use that holds by then", () => {
  // prettier-ignore
  const east = cluster([[0, 9, 0], [3, 2, 0], [50, 0, 0]]);
  expect(draw(east, { start: 20 * HOUR, end: 30 * HOUR })).toEqual(["20-30 Running 2 free 8"]);
});

test("a repeating reservation is one row, of the windows in view", () => {
  const east = cluster([], [window("course", 1, 2, 1), window("course", 9, 11, 1), window("course", 10, 12, 1)]);
  expect(reservationRows(east, reservations, span).map(({ windows }) => windows.length)).toEqual([2]);
});

test("a job ends at its limit or when its loan does, and the largest comes first", () => {
  const job = (name: string, cpu: number, rest: Partial<Job>) =>
    ({ metadata: { namespace: "lab", name }, cluster: "east", requests: { cpu: String(cpu) }, ...rest }) as Job;
  const jobs = [
    job("endless", 1, {}),
    job("limited", 2, { expectedEnd: time(3), borrowed: { until: time(5) } }),
    job("borrower", 3, { borrowed: { until: time(5) } }),
    job("elsewhere", 4, { cluster: "west" }),
  ];
  const rows = jobRows({ jobs } as Calendar, "east", "cpu", span);
  expect(rows.map(({ job, ends, end }) => [job.metadata.name, ends, end / HOUR])).toEqual([
    ["borrower", "loan", 5],
    ["limited", "limit", 3],
    ["endless", "never", Infinity],
  ]);
});
