// @vitest-environment jsdom

import { act } from "preact/test-utils";
import { afterEach, expect, test, vi } from "vitest";
import { useLongPoll } from "../learner/poll";
import { useLog } from "../operator/jobs/useLog";
import { mount } from "./testing";

const NEVER = new Promise<never>(() => undefined);

function setHidden(isHidden: boolean): Promise<void> {
  vi.spyOn(document, "hidden", "get").mockReturnValue(isHidden);
  return act(() => void document.dispatchEvent(new Event("visibilitychange")));
}

afterEach(() => void vi.restoreAllMocks());

test("a log is followed only while its tab is in sight", async () => {
  const fetched = vi.spyOn(globalThis, "fetch").mockReturnValue(NEVER);
  const open = () => fetched.mock.calls.filter(([, init]) => !init?.signal?.aborted).length;
  const source = { namespace: "genomics", name: "align" };
  await setHidden(false);
  await mount(function useFollowed() {
    return useLog(source, "", true, "");
  });
  expect(open()).toBe(1);
  await setHidden(true);
  expect(open()).toBe(0);
  await setHidden(false);
  expect(open()).toBe(1);
});

test("a hidden tab gets an answer, but holds no long poll", async () => {
  const held: AbortSignal[] = [];
  const open = () => held.filter((signal) => !signal.aborted).length;
  const poll = (after: string, signal: AbortSignal) => {
    if (!after) return Promise.resolve({ version: "1", now: new Date().toISOString() });
    held.push(signal);
    return NEVER;
  };
  await setHidden(true);
  const polled = await mount(function usePolled() {
    return useLongPoll(poll);
  });
  await expect.poll(() => polled()?.data?.version).toBe("1");
  expect(open()).toBe(0);
  await setHidden(false);
  await expect.poll(open).toBe(1);
  await setHidden(true);
  expect(open()).toBe(0);
});
