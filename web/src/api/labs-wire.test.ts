import { expect, test } from "vitest";
import { allows, decode, encode, form, readTime, shellOrigin } from "./labs-wire";

test.each(["", "plain", "å → 船 🚢", "\ufeffmarked\r\n"])("%j survives base64", (text) => {
  expect(decode(encode(text))).toBe(text);
});

test.each(["Never encoded!", "/w=="])("%j is not base64 of text, and is shown as it is", (stored) => {
  expect(decode(stored)).toBe(stored);
});

test("a form has JSON for what is not text, and leaves out what is not given", () => {
  const fields = { a: "1+1", b: undefined, c: null, d: ["x"], e: false };
  expect(Object.fromEntries(form(fields))).toEqual({ a: "1+1", c: "null", d: '["x"]', e: "false" });
});

test.each([
  ["Tue Mar  2 08:00:00 UTC 2027", Date.UTC(2027, 2, 2, 8)],
  ["Tue Dec 02 08:00:00 UTC 2027", Date.UTC(2027, 11, 2, 8)],
  ["2027-03-02T09:00:00+01:00", Date.UTC(2027, 2, 2, 8)],
  ["", NaN],
])("the time %j", (text, time) => {
  expect(readTime(text)).toBe(time);
});

test.each([
  ["/hobbyfarm.io/*/*", "virtualmachines/shell", true],
  ["/*/*/create", "scenarios", true],
  ["/hobbyfarm.io/virtualmachines/shell/create", "virtualmachines/shell", true],
  ["/hobbyfarm.io/virtualmachines/create", "virtualmachines/shell", false],
  ["/hobbyfarm.io/scenarios/get", "scenarios", false],
  ["/rbac.authorization.k8s.io/*/*", "scenarios", false],
])("%s, to create %s", (key, resource, expected) => {
  expect(allows([key], resource, "create")).toBe(expected);
});

test.each([
  ["127.0.0.1:8001", "http:", "http://127.0.0.1:8001"],
  ["shell.example.org", "https:", "https://shell.example.org"],
  ["ws://shell.example.org/", "https:", "https://shell.example.org"],
  ["wss://[::1]:81", "http:", "https://[::1]:81"],
  ["", "http:", undefined],
  ["javascript:alert(1)", "http:", undefined],
  ["user@shell.example.org", "http:", undefined],
])("the shell server at %j, from %s", (endpoint, protocol, origin) => {
  expect(shellOrigin(endpoint, protocol)).toBe(origin);
});
