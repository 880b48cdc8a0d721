// The tests' zone is Europe/Stockholm, where 28 March 2027 has 23 hours and 31 October has 25.

import { expect, test } from "vitest";
import { HOUR, toLocalInput } from "../../lib/format";
import { daysOf, HORIZON, hoursOf, selection, spanOf, type Span } from "./span";

const at = (clock: string): number => new Date(clock).getTime();
const clocks = ({ start, end }: Span): string[] => [toLocalInput(start), toLocalInput(end)];
const now = at("2027-03-26T10:20:30");

test.each(["", "2027-03-01", "tomorrow", "2027-13-45"])("from %j, the calendar starts with this hour", (from) => {
  expect(clocks(spanOf(from, 3, now))).toEqual(["2027-03-26T10:00", "2027-03-29T10:00"]);
});

test("it never asks for more than can be booked", () => {
  expect(spanOf("2099-01-01", 30, now).end).toBeLessThanOrEqual(now + HORIZON);
});

test.each([
  ["2027-03-27", [24, 23, 24]],
  ["2027-10-30", [24, 25, 24]],
])("the days from %s have %j hours", (from, hours) => {
  expect(daysOf(spanOf(from, 3, now)).map(({ start, end }) => (end - start) / HOUR)).toEqual(hours);
});

test("hours are marked by the clock, as many as there is room for", () => {
  const marks = (most: number) => hoursOf(spanOf("2027-03-28", 1, now), most).map((time) => new Date(time).getHours());
  expect([marks(4), marks(2), marks(1)]).toEqual([[0, 6, 12, 18], [0, 12], []]);
});

test.each([
  ["a click takes one step", 3, "27T09:40", "27T09:40", "27T09:00", "27T10:00"],
  ["a drag takes every step that it touches", 1, "26T14:05", "26T15:20", "26T14:00", "26T15:30"],
  ["a drag may go backwards", 3, "27T15:20", "27T09:40", "27T09:00", "27T16:00"],
  ["the past is left out", 3, "26T10:05", "26T10:10", "26T10:20", "26T11:00"],
  ["a short night is one step", 30, "28T04:00", "28T04:00", "28T00:00", "28T06:00"],
])("%s", (_, days, from, to, start, end) => {
  const picked = selection(spanOf("", days, now), at(`2027-03-${from}`), at(`2027-03-${to}`), now);
  expect(clocks(picked)).toEqual([`2027-03-${start}`, `2027-03-${end}`]);
});
