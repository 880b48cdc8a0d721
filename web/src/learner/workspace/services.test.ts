import { expect, test } from "vitest";
import { servicesOf } from "./services";

test.each([
  ["", []],
  ["null", []],
  ['{"port": 80}', []],
  ['[null, 7, {"port": "80"}, {"port": 0}, {"port": 1.5}, {"port": 22, "hasWebinterface": false}]', []],
  ['[{"port": 80, "name": 1}]', [{ name: "Port 80", port: 80, path: "", isFramed: true }]],
  [
    '[{"name": "JupyterLab", "port": 8888, "path": "/lab", "disallowIFrame": true}]',
    [{ name: "JupyterLab", port: 8888, path: "/lab", isFramed: false }],
  ],
])("the services of %j", (text, services) => {
  expect(servicesOf(text)).toEqual(services);
});
