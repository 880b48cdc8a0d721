import { expect, test } from "vitest";
import { Lines, MAX_LINE_LENGTH, MAX_LINES } from "./lines";

function read(...pieces: string[]): Lines {
  const lines = new Lines();
  for (const piece of pieces) lines.add(piece);
  return lines;
}

test.each([
  ["a last line with no end", "one\n\ntwo", ["one", "", "two"]],
  ["CRLF", "one\r\ntwo\r\r\n", ["one", "two"]],
  ["a progress bar", "10%\r50%\r100%\ndone\r", ["100%", "done"]],
  ["colours and a title", "\x1b[1;32mok\x1b[0m\t\x1b]0;title\x07<b>\x00\n", ["ok\t<b>"]],
])("%s reads the same wherever the stream is cut", (_, log, expected) => {
  for (let cut = 0; cut <= log.length; cut++) {
    expect(read(log.slice(0, cut), log.slice(cut)).all()).toEqual(expected);
  }
});

test("only the last lines are kept", () => {
  const lines = read("first\n", "more\n".repeat(MAX_LINES - 1));
  expect([lines.all()[0], lines.isCut]).toEqual(["first", false]);
  lines.add("last\n");
  expect([lines.all().length, lines.all()[0], lines.all().at(-1), lines.isCut]).toEqual([
    MAX_LINES,
    "more",
    "last",
    true,
  ]);
});

test("a line that never ends is cut, and says so", () => {
  const long = "x".repeat(MAX_LINE_LENGTH);
  expect(read(long, long, long, "\nnext").all()).toEqual([`${long}…`, "next"]);
});
