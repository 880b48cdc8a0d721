import { expect, test } from "vitest";
import { readDraft, type Draft } from "./booking";

const GPU = "nvidia.com/gpu";

const sound: Draft = {
  name: " course ",
  namespace: "lab",
  queue: "",
  cluster: "east",
  start: "2027-03-02T09:00",
  end: "2027-03-02T12:00",
  repeat: "Week",
  until: "2027-06-01",
  pods: "20",
  requests: { cpu: "2", memory: "4Gi", [GPU]: "0" },
};

const read = (changes: Partial<Draft>) =>
  readDraft({ ...sound, ...changes }, "Europe/Stockholm", Date.parse("2027-03-01"));

test("a form becomes a booking, in UTC and without what it asks none of", () => {
  expect(read({})).toEqual({
    problems: {},
    booking: {
      name: "course",
      namespace: "lab",
      cluster: "east",
      start: "2027-03-02T08:00:00.000Z",
      end: "2027-03-02T11:00:00.000Z",
      podSets: [{ count: 20, requests: { cpu: "2", memory: "4Gi" } }],
      repeat: { every: "Week", timeZone: "Europe/Stockholm", until: "2027-06-01" },
    },
  });
});

test.each([
  ["memory", "4", "4Gi"],
  ["memory", "4 GiB", "4Gi"],
  ["memory", "512mb", "512M"],
  ["memory", "1,5gi", "1.5Gi"],
  ["cpu", "0,5", "0.5"],
  ["cpu", " 500m", "500m"],
])("%s typed as %j is %s", (resource, typed, quantity) => {
  expect(read({ requests: { [resource]: typed } }).booking?.podSets[0]?.requests).toEqual({ [resource]: quantity });
});

test.each<[string, Partial<Draft>]>([
  ["namespace", { namespace: "" }],
  ["start", { start: "" }],
  ["end", { end: sound.start }],
  ["end", { start: "2027-02-01T09:00", end: "2027-02-01T10:00" }],
  ["until", { until: "2027-03-01" }],
  ["pods", { pods: "0" }],
  ["pods", { pods: "1.5" }],
  ["cpu", { requests: { cpu: "-1" } }],
  ["cpu", { requests: { cpu: "1,000" } }],
  ["cpu", { requests: { cpu: "", memory: "0" } }],
  ["memory", { requests: { memory: "lots" } }],
  [GPU, { requests: { [GPU]: "0.5" } }],
])("%s is at fault in %j", (field, changes) => {
  const { booking, problems } = read(changes);
  expect([booking, Object.keys(problems)]).toEqual([undefined, [field]]);
});

test.each(["", "My class", "-a", "a".repeat(64)])("with the bad name %j, the fit can still be asked", (name) => {
  const { booking, problems } = read({ name });
  expect([booking?.namespace, Object.keys(problems)]).toEqual(["lab", ["name"]]);
});
