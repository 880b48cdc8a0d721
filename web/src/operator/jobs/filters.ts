/** The address of the list of jobs, as a query to the server. What makes no sense in it is ignored. */

import type { JobQuery, JobSort, JobState } from "../../api/console";
import { ADMITTED, FINISHED, KINDS } from "./states";

export const PAGE_SIZE = 50;

/** The names in the address that leave jobs out, but for the namespace. */
export const FILTERS = ["search", "state", "queue", "cluster", "author", "kind"];

interface View {
  value: string;
  label: string;
  states: JobState[];
}

const ALL: View = { value: "", label: "All", states: ["Waiting", ...ADMITTED, ...FINISHED] };

export const VIEWS: View[] = [
  ALL,
  { value: "running", label: "Running", states: ADMITTED },
  { value: "waiting", label: "Waiting", states: ["Waiting"] },
  { value: "succeeded", label: "Succeeded", states: ["Succeeded"] },
  { value: "failed", label: "Failed", states: ["Failed"] },
];

/** By the title of their column. */
const SORTS = new Map<string, JobSort>([
  ["name", "name"],
  ["state", "state"],
  ["expected start", "expectedStart"],
  ["queue", "queue"],
  ["cluster", "cluster"],
  ["author", "author"],
  ["submitted", "created"],
]);

export function viewOf(address: URLSearchParams): View {
  return VIEWS.find(({ value }) => value === address.get("state")?.toLowerCase()) ?? ALL;
}

/** From 1. */
export function pageOf(address: URLSearchParams): number {
  const page = address.get("page") ?? "";
  return /^[1-9]\d{0,5}$/.test(page) ? Number(page) : 1;
}

export function toJobQuery(address: URLSearchParams): JobQuery {
  const text = (name: string): string | undefined => address.get(name)?.trim() || undefined;
  const view = viewOf(address);
  const sort = SORTS.get(text("sort")?.replace(/^-/, "") ?? "");
  return {
    namespace: text("namespace"),
    search: text("search"),
    state: view === ALL ? undefined : view.states,
    kind: KINDS.find((kind) => kind === text("kind")),
    queue: text("queue"),
    cluster: text("cluster"),
    author: text("author"),
    sort,
    descending: sort && text("sort")?.startsWith("-"),
    offset: (pageOf(address) - 1) * PAGE_SIZE,
    limit: PAGE_SIZE,
  };
}
