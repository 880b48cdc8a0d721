/** The form for a reservation, and the booking that it describes. */

import type { Booking } from "../../api/console";
import { parseQuantity } from "../../lib/quantity";

/** As typed. Times are on the browser's clock. */
export interface Draft {
  name: string;
  namespace: string;
  queue: string;
  cluster: string;
  start: string;
  end: string;
  repeat: "" | "Day" | "Week";
  until: string;
  pods: string;
  /** For each pod, by resource. Memory without a unit is in GiB. */
  requests: Record<string, string>;
}

/** What is wrong, by field or resource. */
export type Problems = Partial<Record<string, string>>;

/** The booking, if all but its name is right. Whether it fits can be asked before it has one. */
export function readDraft(draft: Draft, timeZone: string, now: number): { booking?: Booking; problems: Problems } {
  const problems: Problems = {};
  const [start, end] = [new Date(draft.start), new Date(draft.end)];
  const count = Number(draft.pods);
  const namespace = draft.namespace.trim();
  if (!namespace) problems.namespace = "Choose a namespace.";
  if (Number.isNaN(start.getTime())) problems.start = "Give a date and a time.";
  if (Number.isNaN(end.getTime())) problems.end = "Give a date and a time.";
  else if (end <= start) problems.end = "The end must be after the start.";
  else if (end.getTime() <= now) problems.end = "This time has passed.";
  if (!Number.isSafeInteger(count) || count < 1) problems.pods = "Give 1 or more.";
  if (draft.repeat && draft.until && draft.until < draft.start.slice(0, 10))
    problems.until = "This is before the start.";

  const requests: Record<string, string> = {};
  for (const [resource, typed] of Object.entries(draft.requests)) {
    const quantity = toQuantity(resource, typed);
    const amount = parseQuantity(quantity);
    if (amount === undefined || amount < 0) problems[resource] = `Such as ${resource === "memory" ? "4Gi" : "2"}.`;
    else if (resource.includes("/") && !Number.isInteger(amount)) problems[resource] = "Give a whole number.";
    else if (amount > 0) requests[resource] = quantity;
  }
  const isSound = (): boolean => Object.keys(problems).length === 0;
  if (isSound() && Object.keys(requests).length === 0) problems.cpu = "Ask for something.";

  const name = draft.name.trim();
  const booking = isSound() && {
    name,
    namespace,
    start: start.toISOString(),
    end: end.toISOString(),
    podSets: [{ count, requests }],
    queue: draft.queue || undefined,
    cluster: draft.cluster || undefined,
    repeat: draft.repeat ? { every: draft.repeat, timeZone, until: draft.until || undefined } : undefined,
  };
  if (!/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(name)) {
    problems.name = name ? "Use up to 63 small letters, digits and inner hyphens." : "Give it a name.";
  }
  return { booking: booking || undefined, problems };
}

/** Takes `4`, `4 GiB`, `4gb` and `0,5` as people mean them. */
function toQuantity(resource: string, typed: string): string {
  const text = typed.replace(/\s/g, "").replace(/,(?=\d{1,2}(\D|$))/, ".") || "0";
  const [, digits, unit = "", binary = ""] = /^([\d.]+)(?:([kmgt])(i?)b?)?$/i.exec(text) ?? [];
  if (resource !== "memory" || digits === undefined) return text;
  if (!unit) return `${digits}Gi`;
  return digits + (binary ? `${unit.toUpperCase()}i` : unit.toUpperCase().replace("K", "k"));
}
