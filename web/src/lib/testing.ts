/** For tests of hooks, which need jsdom. */

import { h, render } from "preact";
import { act } from "preact/test-utils";
import { onTestFinished } from "vitest";

/** Keeps a hook mounted until the test ends. Returns the way to read its latest value. */
export async function mount<T>(useValue: () => T): Promise<() => T | undefined> {
  const values: T[] = [];
  const note = (value: T): null => {
    values.push(value);
    return null;
  };
  const Probe = (): null => note(useValue());
  const root = document.createElement("div");
  await act(() => render(h(Probe, null), root));
  onTestFinished(() => act(() => render(null, root)));
  return () => values.at(-1);
}
