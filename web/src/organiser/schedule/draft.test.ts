import { expect, test } from "vitest";
import type { Counts, LabEvent } from "../../api/labs";
import { changes } from "../changes";
import { blank, type Catalog, type Draft, draftOf, fieldsOf, lacking, seatsOf, startingAt } from "./draft";

type Groups = Record<string, string>[];
const scenario = (id: string, virtualmachines: Groups, categories: string[] = []) => {
  return { id, name: id, description: "", categories, virtualmachines };
};
const course = (id: string, scenarios: string[], categories: string[] = [], virtualmachines: Groups = []) => {
  return { ...scenario(id, virtualmachines, categories), scenarios };
};
const catalog: Catalog = {
  scenarios: [
    scenario("one", [{ a: "box" }], ["linux"]),
    scenario("two", [{ a: "box", b: "box" }, { c: "gpu" }], ["linux", "advanced"]),
    scenario("text", []),
    scenario("odd", [{ a: "nowhere" }]),
  ],
  courses: [
    course("listed", ["two"]),
    course("queried", [], ["linux&!advanced"]),
    course("own", ["one"], [], [{ a: "gpu" }]),
  ],
  environments: [
    { name: "pods", display_name: "", template_mapping: { box: {} } },
    { name: "cloud", display_name: "", template_mapping: { box: {}, gpu: {} } },
  ],
  templates: [],
};
const draft = (more: Partial<Draft>) => ({ ...blank(Date.UTC(2027, 2, 2, 8, 20)), ...more });

test.each<[Partial<Draft>, Counts, number | undefined]>([
  [{ scenarios: ["one"] }, { pods: { box: 10 } }, 10],
  [{ scenarios: ["one", "two"] }, { pods: { box: 20 }, cloud: { gpu: 10 } }, 10],
  [{ scenarios: ["text"] }, {}, undefined],
  [{ scenarios: ["one", "odd"] }, { pods: { box: 10 } }, 0],
  [{ courses: ["listed"] }, { pods: { box: 20 }, cloud: { gpu: 10 } }, 10],
  [{ courses: ["queried"] }, { pods: { box: 10 } }, 10],
  [{ courses: ["own"] }, { cloud: { gpu: 10 } }, 10],
  [
    { scenarios: ["one"], pools: ["2", "3", ""].map((count) => ({ environment: "cloud", template: "box", count })) },
    { cloud: { box: 5 } },
    5,
  ],
])("%j takes %j, and seats %s", (more, counts, seats) => {
  expect([fieldsOf(draft(more), catalog).required_vms, seatsOf(draft(more), catalog)]).toEqual([counts, seats]);
});

test.each<[Counts, boolean]>([
  [{ cloud: { gpu: 4 }, pods: { box: 8 } }, true],
  [{ cloud: { gpu: 4 }, pods: { box: 9 } }, false],
  [{ cloud: { gpu: 4, box: 8 } }, false],
  [{}, true],
])("an edit keeps the counts %j, and sends only what was changed", (required_vms, isDerived) => {
  const event: LabEvent = {
    ...{ id: "e", event_name: "E", description: "", access_code: "harbour", scenarios: ["two"], courses: [] },
    ...{ start_time: "Tue Mar  2 08:00:30 UTC 2027", end_time: "2027-03-02T10:00:00Z", required_vms },
    ...{ on_demand: false, printable: false, finished: false },
  };
  const opened = draftOf(event, catalog);
  expect([opened.start, opened.pools === null]).toEqual(["2027-03-02T09:00", isDerived]);
  expect(fieldsOf(opened, catalog).required_vms).toEqual(required_vms);
  expect(changes(fieldsOf(opened, catalog), fieldsOf({ ...opened, name: "F" }, catalog))).toEqual({ name: "F" });
});

test("a class keeps its length when it is moved, also over a change of the clocks", () => {
  expect(draft({})).toMatchObject({ start: "2027-03-02T10:00", end: "2027-03-02T12:00" });
  expect(startingAt(draft({}), "2027-03-28T01:30").end).toBe("2027-03-28T04:30");
  expect(startingAt(draft({}), "").end).toBe("2027-03-02T12:00");
});

test.each([
  [{ start: "" }, "a start and an end"],
  [{ end: "2027-03-02T10:00" }, "must be after"],
  [{}, "at least one"],
])("%j is not yet a class", (more, words) => {
  expect(lacking(draft(more))).toContain(words);
});
