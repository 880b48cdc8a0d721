import { expect, test } from "vitest";
import { DAY, formatDuration, formatRelative, HOUR, MINUTE, SECOND, toLocalInput } from "./format";

test.each([
  [-SECOND, "0s"],
  [59 * SECOND, "59s"],
  [61 * SECOND, "1m 1s"],
  [10 * MINUTE + SECOND, "10m"],
  [HOUR + 30 * MINUTE, "1h 30m"],
  [2 * DAY + MINUTE, "2d"],
])("%d ms is %s", (length, text) => expect(formatDuration(length)).toBe(text));

test.each([
  [-2 * SECOND, "just now"],
  [-30 * SECOND, "30s ago"],
  [2 * HOUR - 10 * SECOND, "in 2h"],
])("%d ms from now is %s", (ahead, text) => expect(formatRelative(DAY + ahead, DAY)).toBe(text));

test("an input shows the clock of the time's own season", () => {
  expect(toLocalInput("2027-01-05T08:00:00Z")).toBe("2027-01-05T09:00");
  expect(toLocalInput("2027-07-05T08:00:00Z")).toBe("2027-07-05T10:00");
});
