import { expect, test } from "vitest";
import type { UsageReport } from "../../api/console";
import { chartOf, rangeOf, ticksUpTo } from "./series";

test.each([
  ["week", "2027-01-25", "2027-01-31", "day"],
  ["month", "2027-01-01", "2027-01-31", "day"],
  ["last-month", "2026-12-01", "2026-12-31", "day"],
  ["year", "2026-02-01", "2027-01-31", "month"],
] as const)("the period %s goes by UTC's days, when the browser's is the next", (period, since, until, step) => {
  expect(rangeOf(period, Date.parse("2027-01-31T23:30:00Z"))).toEqual({ since, until, step });
});

const report = (rest: Partial<UsageReport>) =>
  ({ since: "2027-02-27", until: "2027-03-01", rows: [], ...rest }) as UsageReport;

test("a chart has every day, and the largest user first", () => {
  const rows: UsageReport["rows"] = [
    { day: "2027-02-27", user: "a", hours: { cpu: 1, memory: 9 } },
    { day: "2027-03-01", user: "a", hours: { memory: 1 } },
    { day: "2027-03-01", user: "", hours: { cpu: 5 } },
  ];
  const { steps, series } = chartOf(report({ by: ["day", "user"], rows }), "cpu");
  expect(steps).toEqual(["2027-02-27", "2027-02-28", "2027-03-01"]);
  expect(series.map(({ name, values, total }) => [name, values, Object.fromEntries(total)])).toEqual([
    ["", [0, 0, 5], { cpu: 5 }],
    ["a", [1, 0, 0], { cpu: 1, memory: 10 }],
  ]);
});

test("a chart by month has each month once", () => {
  expect(chartOf(report({ by: ["month", "group"] }), "cpu").steps).toEqual(["2027-02", "2027-03"]);
});

test.each([
  [0, [0, 1]],
  [0.9, [0, 0.2, 0.4, 0.6, 0.8, 1]],
  [5, [0, 1, 2, 3, 4, 5]],
  [670, [0, 200, 400, 600, 800]],
  [2600, [0, 1000, 2000, 3000]],
])("an axis up to %d has round marks", (most, ticks) => {
  expect(ticksUpTo(most).map((tick) => Number(tick.toPrecision(6)))).toEqual(ticks);
});
