// @vitest-environment jsdom

import { act } from "preact/test-utils";
import { afterEach, expect, test, vi } from "vitest";
import { mount } from "../lib/testing";
import { useRights } from "./scope";

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

test("rights are asked for until they come, and then no more", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const fetched = vi
    .spyOn(globalThis, "fetch")
    .mockRejectedValueOnce(new TypeError("dropped"))
    .mockRejectedValueOnce(new TypeError("dropped"))
    .mockResolvedValue(Response.json({ readLogs: true }));
  const rights = await mount(function useOwn() {
    return useRights("genomics");
  });
  expect(rights()).toEqual({});
  const pass = async () => {
    await vi.advanceTimersByTimeAsync(10_000);
  };
  for (let turn = 0; turn < 10; turn++) await act(pass);
  expect(rights()).toEqual({ readLogs: true });
  expect(fetched).toHaveBeenCalledTimes(3);
});
