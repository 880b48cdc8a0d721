// @vitest-environment jsdom

import { expect, test } from "vitest";
import { serviceAddress } from "./labs";

const machine = (ws_endpoint: string) => {
  return { name: "box", fields: { id: "vm-1", ws_endpoint, protocol: "" }, web_interfaces: "" };
};

test.each(["frame", "tab"] as const)("a machine's page is never opened in a %s of the console's origin", (into) => {
  expect(() => serviceAddress(machine(location.host), 80, "", into)).toThrow("would share the console's origin");
  expect(serviceAddress(machine("shell.example.org"), 80, "//lab", into)).toMatch(
    /^http:\/\/shell\.example\.org\/.*\/vm-1\/80\/lab$/,
  );
});
