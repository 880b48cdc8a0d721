// How a class stands, in a word.

import { type LabEvent, readTime, sentence } from "../api/labs";
import { formatDate } from "../lib/format";
import type { Tone } from "../ui";

export const WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

export interface Standing {
  label: string;
  tone: Tone;
  /** What the organiser must mend. */
  trouble?: string;
}

const TROUBLES: Record<string, string> = {
  MachinesFailing: "Machines failing",
  AtRisk: "At risk",
  MissingContent: "Content missing",
  NoCapacity: "No capacity",
  CannotCreate: "Cannot start",
  Refused: "Refused",
  Invalid: "Invalid",
};

export function standingOf({ finished, conditions = [] }: Pick<LabEvent, "finished" | "conditions">): Standing {
  const [booked, ready] = ["Booked", "Ready"].map((type) => conditions.find((it) => it.type === type));
  if (finished) return { label: "Finished", tone: "neutral" };
  for (const { status, reason, message } of [booked, ready].filter((it) => it !== undefined)) {
    const label = TROUBLES[reason];
    if (label && status === "False") return { label, tone: "danger", trouble: sentence(message) };
  }
  if (ready?.status === "True") return { label: "Running", tone: "ok" };
  if (ready?.reason === "Starting") return { label: "Starting", tone: "info" };
  if (ready?.reason === "Inactive") return { label: "Inactive", tone: "neutral" };
  if (booked?.status !== "True") return { label: "Undecided", tone: "warn" };
  return { label: booked.reason === "Confirmed" ? "Booked" : "Scheduled", tone: "violet" };
}

export function machineCount({ required_vms }: LabEvent): number {
  return Object.values(required_vms).reduce((all, it) => Object.values(it).reduce((sum, count) => sum + count, all), 0);
}

/** `Weekly on Tue, Thu until 4 Jun`, or nothing. */
export function repetition({ repeat }: LabEvent): string {
  if (!repeat) return "";
  const days = repeat.weekdays?.map((day) => day.slice(0, 3)).join(", ");
  return `Weekly${days ? ` on ${days}` : ""}${repeat.until ? ` until ${formatDate(`${repeat.until}T12:00`)}` : ""}`;
}

export const startOf = (event: LabEvent): number => readTime(event.start_time);
export const endOf = (event: LabEvent): number => readTime(event.end_time);
