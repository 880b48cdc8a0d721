/** A report of usage as the series of a chart. Its days are in UTC. */

import type { Dimension, UsageReport } from "../../api/console";
import { DAY } from "../../lib/format";
import { isBytes, resourceName } from "../../lib/quantity";
import { sortBy } from "../../lib/sort";

export const PERIODS = [
  { value: "week", label: "Last 7 days" },
  { value: "30-days", label: "Last 30 days" },
  { value: "month", label: "This month" },
  { value: "last-month", label: "Last month" },
  { value: "year", label: "Last 12 months" },
] as const;

export type Period = (typeof PERIODS)[number]["value"];

const dateOf = (time: number): string => new Date(time).toISOString().slice(0, 10);

/** The first and last day of a period, and what one bar stands for. */
export function rangeOf(period: Period, now: number): { since: string; until: string; step: "day" | "month" } {
  const today = new Date(now);
  const month = (back: number): number => Date.UTC(today.getUTCFullYear(), today.getUTCMonth() - back);
  const since = {
    week: now - 6 * DAY,
    "30-days": now - 29 * DAY,
    month: month(0),
    "last-month": month(1),
    year: month(11),
  };
  const until = period === "last-month" ? month(0) - DAY : now;
  return { since: dateOf(since[period]), until: dateOf(until), step: period === "year" ? "month" : "day" };
}

/** The use of one group, user or the like. */
export interface Series {
  name: string;
  /** By resource, over the whole report. */
  total: Map<string, number>;
  /** Of the chosen resource, for each step. */
  values: number[];
}

export interface Chart {
  dimension: Dimension;
  /** Every day or month of the report, also those with no use. */
  steps: string[];
  /** The largest user of the chosen resource first. */
  series: Series[];
}

/** Reads a report that is by a step of time and one other dimension, in that order. */
export function chartOf(report: UsageReport, resource: string): Chart {
  const [step = "day", dimension = "group"] = report.by;
  const places = new Map<string, number>();
  for (let day = Date.parse(report.since); day <= Date.parse(report.until); day += DAY) {
    const name = dateOf(day).slice(0, step === "month" ? 7 : 10);
    places.set(name, places.get(name) ?? places.size);
  }
  const all = new Map<string, Series>();
  for (const row of report.rows) {
    const name = row[dimension] ?? "";
    const series = all.get(name) ?? {
      name,
      total: new Map<string, number>(),
      values: Array<number>(places.size).fill(0),
    };
    all.set(name, series);
    for (const [used, hours] of Object.entries(row.hours))
      series.total.set(used, (series.total.get(used) ?? 0) + hours);
    const place = places.get(row[step] ?? "");
    if (place !== undefined) series.values[place] = (series.values[place] ?? 0) + (row.hours[resource] ?? 0);
  }
  const series = sortBy([...all.values()], ({ total }) => total.get(resource) ?? 0, true);
  return { dimension, steps: [...places.keys()], series };
}

/** Round values for an axis, from 0 to the first that is not below `most`. */
export function ticksUpTo(most: number): number[] {
  if (most <= 0) return [0, 1];
  const magnitude = 10 ** Math.floor(Math.log10(most / 5));
  const step = magnitude * ([1, 2, 5].find((factor) => most <= 5 * factor * magnitude) ?? 10);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

/** `GPU-hours`, `Memory GiB-hours`. */
export function unitOf(resource: string): string {
  return `${resourceName(resource)}${isBytes(resource) ? " GiB" : ""}-hours`;
}
