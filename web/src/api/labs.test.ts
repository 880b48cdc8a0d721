// @vitest-environment jsdom

import { expect, onTestFinished, test, vi } from "vitest";
import { moveOn, serviceAddress } from "./labs";

const machine = (ws_endpoint: string) => {
  return { name: "box", fields: { id: "vm-1", ws_endpoint, protocol: "" }, web_interfaces: "" };
};

test.each(["frame", "tab"] as const)("a machine's page is never opened in a %s of the console's origin", (into) => {
  expect(() => serviceAddress(machine(location.host), 80, "", into)).toThrow("would share the console's origin");
  expect(serviceAddress(machine("shell.example.org"), 80, "//lab", into)).toMatch(
    /^http:\/\/shell\.example\.org\/.*\/vm-1\/80\/lab$/,
  );
});

test.each([
  [undefined, "ends-later"],
  ["chosen", "chosen"],
])("a course goes on in its session's class, unless another is named: %s", async (named, sent) => {
  const content = btoa(JSON.stringify({ id: "ss-1", course: "basics", access_code: "ends-later" }));
  const fetched = vi.spyOn(globalThis, "fetch").mockImplementation(() => Promise.resolve(Response.json({ content })));
  onTestFinished(() => fetched.mockRestore());
  await moveOn("ss-1", "second", named);
  const form = fetched.mock.lastCall?.[1]?.body as URLSearchParams;
  expect(Object.fromEntries(form)).toEqual({ course: "basics", scenario: "second", access_code: sent });
});
