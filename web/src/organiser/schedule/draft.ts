// A class as its form holds it, and what that asks of the API.

import type {
  Counts,
  Course,
  Environment,
  EventFields,
  LabEvent,
  ScenarioOutline,
  Template,
  Weekly,
} from "../../api/labs";
import { readTime } from "../../api/labs-wire";
import { HOUR, timeZone, toLocalInput } from "../../lib/format";

export interface Catalog {
  scenarios: Pick<ScenarioOutline, "id" | "name" | "description" | "categories" | "virtualmachines">[];
  courses: Course[];
  environments: Environment[];
  templates: Template[];
}

export interface Pool {
  environment: string;
  template: string;
  count: string;
}

export interface Draft {
  name: string;
  description: string;
  code: string;
  /** On the browser's clock, as `datetime-local` has them. */
  start: string;
  end: string;
  repeat: Weekly | null;
  scenarios: string[];
  courses: string[];
  learners: string;
  /** `null` while they follow from the learners and the content. */
  pools: Pool[] | null;
  onDemand: boolean;
  printable: boolean;
  queue: string;
}

/** No letter here is taken for another when it is read off a wall. */
const LETTERS = "abcdefghjkmnpqrstuvwxyz23456789";

export function blank(now: number): Draft {
  const start = new Date(now + HOUR).setMinutes(0, 0, 0);
  const code = Array.from(crypto.getRandomValues(new Uint32Array(8)), (it) => LETTERS[it % LETTERS.length]).join("");
  return {
    name: "",
    description: "",
    code: `${code.slice(0, 4)}-${code.slice(4)}`,
    start: toLocalInput(start),
    end: toLocalInput(start + 2 * HOUR),
    repeat: null,
    scenarios: [],
    courses: [],
    learners: "10",
    pools: null,
    onDemand: false,
    printable: false,
    queue: "",
  };
}

export function draftOf(event: LabEvent, catalog: Catalog): Draft {
  const local = (time: string) => (Number.isNaN(readTime(time)) ? "" : toLocalInput(readTime(time)));
  const pools = Object.entries(event.required_vms).flatMap(([environment, counts]) =>
    Object.entries(counts).map(([template, count]) => ({ environment, template, count: String(count) })),
  );
  const draft = {
    name: event.event_name,
    description: event.description.trim(),
    code: event.access_code,
    start: local(event.start_time),
    end: local(event.end_time),
    repeat: event.repeat ?? null,
    scenarios: event.scenarios,
    courses: event.courses,
    learners: "",
    pools,
    onDemand: event.on_demand,
    printable: event.printable,
    queue: event.queue_name ?? "",
  };
  const derived = { ...draft, learners: String(seatsOf(draft, catalog) ?? 0), pools: null };
  const isAlike = canonical(countsOf(poolsOf(derived, catalog))) === canonical(countsOf(pools));
  return isAlike ? derived : { ...derived, pools };
}

/** The machines of each template that one learner needs: the most that any one scenario or course takes. */
export function needsOf(draft: Draft, { scenarios, courses }: Catalog): Map<string, number> {
  const matches = (query: string, categories: string[]) =>
    query.split("&").every((term) => categories.includes(term.replace(/^!/, "")) !== term.startsWith("!"));
  const ofCourse = (course: Course) =>
    course.virtualmachines.length > 0
      ? [course]
      : scenarios.filter(
          (it) => course.scenarios.includes(it.id) || course.categories.some((query) => matches(query, it.categories)),
        );
  const chosen = [
    ...scenarios.filter(({ id }) => draft.scenarios.includes(id)),
    ...courses.filter(({ id }) => draft.courses.includes(id)).flatMap((course) => [...ofCourse(course)]),
  ];
  const needs = new Map<string, number>();
  for (const { virtualmachines } of chosen) {
    const templates = virtualmachines.flatMap((group) => Object.values(group));
    for (const template of templates) {
      needs.set(template, Math.max(needs.get(template) ?? 0, templates.filter((it) => it === template).length));
    }
  }
  return needs;
}

/** A template that no environment has is left out, so that the class seats nobody. */
export function poolsOf(draft: Draft, catalog: Catalog): Pool[] {
  const derive = ([template, each]: [string, number]) => {
    const environment = catalog.environments.find((it) => Object.hasOwn(it.template_mapping, template))?.name;
    return environment ? { environment, template, count: String(each * Number(draft.learners)) } : [];
  };
  return draft.pools ?? [...needsOf(draft, catalog)].flatMap(derive);
}

/** How many learners can work at once, whatever they pick. `undefined` if they need no machines. */
export function seatsOf(draft: Draft, catalog: Catalog): number | undefined {
  const pools = poolsOf(draft, catalog);
  const total = (template: string) =>
    pools.reduce((sum, it) => sum + (it.template === template ? Number(it.count) : 0), 0);
  const seats = [...needsOf(draft, catalog)].map(([template, each]) => Math.floor(total(template) / each));
  return seats.length > 0 ? Math.min(...seats) : undefined;
}

function countsOf(pools: Pool[]): Counts {
  const counts = new Map<string, Map<string, number>>();
  for (const { environment, template, count } of pools.filter((it) => Number(it.count) > 0)) {
    const there = counts.get(environment) ?? new Map<string, number>();
    counts.set(environment, there.set(template, (there.get(template) ?? 0) + Number(count)));
  }
  return Object.fromEntries([...counts].map(([environment, there]) => [environment, Object.fromEntries(there)]));
}

function canonical(counts: Counts): string {
  const lines = Object.entries(counts).flatMap(([place, there]) =>
    Object.entries(there).map((it) => [place, ...it].join()),
  );
  return lines.sort().join("\n");
}

/** Moves the start, and the end with it. */
export function startingAt(draft: Draft, start: string): Draft {
  const end = Date.parse(start) + Date.parse(draft.end) - Date.parse(draft.start);
  // A year that is half typed may have more digits than an input's value takes.
  return {
    ...draft,
    start,
    end: Number.isNaN(end) || new Date(end).getFullYear() > 9999 ? draft.end : toLocalInput(end),
  };
}

/** What must be filled in before there is anything to ask about. */
export function lacking(draft: Draft): string | undefined {
  const [start, end] = [Date.parse(draft.start), Date.parse(draft.end)];
  if (Number.isNaN(start) || Number.isNaN(end)) return "Give the class a start and an end.";
  if (end <= start) return "The end must be after the start.";
  if (draft.scenarios.length + draft.courses.length === 0) return "Pick at least one scenario or course.";
  return undefined;
}

export function fieldsOf(draft: Draft, catalog: Catalog): EventFields {
  const instant = (local: string) => (Number.isNaN(Date.parse(local)) ? "" : new Date(local).toISOString());
  return {
    name: draft.name.trim(),
    // To the API, an empty field is one that is left out.
    description: draft.description.trim() || " ",
    access_code: draft.code.trim(),
    start_time: instant(draft.start),
    end_time: instant(draft.end),
    repeat: draft.repeat,
    scenarios: draft.scenarios,
    courses: draft.courses,
    required_vms: countsOf(poolsOf(draft, catalog)),
    on_demand: draft.onDemand,
    printable: draft.printable,
    queue_name: draft.queue.trim() || "default",
  };
}

export function weekly(): Weekly {
  return { time_zone: timeZone() };
}
