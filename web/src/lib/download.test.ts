import { expect, test } from "vitest";
import { toCsv } from "./download";

test.each([
  ["plain", "plain"],
  ['a,"b"\n', '"a,""b""\n"'],
  ["=1+1", "'=1+1"],
  [" @SUM(A1)", "' @SUM(A1)"],
  ["-2", "'-2"],
  [-2, "-2"],
])("the cell %j is written %j", (cell, written) => expect(toCsv([[cell, 1]])).toBe(`${written},1\r\n`));
