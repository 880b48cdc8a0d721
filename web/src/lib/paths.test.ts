import { expect, test } from "vitest";
import { match, path, withQuery } from "./paths";

test.each(["train", "a/b", "50%", "what?#", "<b>ö</b>"])("the name %j survives a path", (name) => {
  expect(match("/jobs/:namespace/:name", path`/jobs/${"lab"}/${name}`)).toEqual({ namespace: "lab", name });
});

test.each(["/jobs", "/jobs/a/b", "/queues/a", "/jobs/%E0%A4"])("%s is not one job's path", (pathname) => {
  expect(match("/jobs/:name", pathname)).toBeUndefined();
});

test("a query leaves out what is empty, but not a zero", () => {
  expect(withQuery("/jobs", { state: "", kind: undefined, task: 0, search: "a&b" })).toBe("/jobs?task=0&search=a%26b");
});
