import { expect, test } from "vitest";
import type { Job } from "../../api/console";
import { mayCancel, mayRetry } from "./allowed";

test("a job is cancelled by the right to its own kind, and a task by the right to edit its sweep", () => {
  expect(mayCancel({ jobKind: "PyTorchJob" }, { cancel: ["PyTorchJob"] })).toBe(true);
  expect(mayCancel({ jobKind: "Sweep" }, { cancel: ["Job"], editSweeps: true })).toBe(false);
  const task = { jobKind: "Job", task: { sweep: "grid", index: 0 } } as Job;
  expect(mayCancel(task, { cancel: ["Job", "Sweep"] })).toBe(false);
  expect(mayCancel(task, { editSweeps: true })).toBe(true);
});

test("a retry takes the rights to edit the sweep and to create Jobs", () => {
  expect(mayRetry({ editSweeps: true, createJobs: true })).toBe(true);
  expect(mayRetry({ editSweeps: true, cancel: ["Job"] })).toBe(false);
  expect(mayRetry({ createJobs: true })).toBe(false);
});
