// Run it beside a sandbox's API server: `roadstead sandbox exec -- npm run e2e`. See docs/console.md.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { defineConfig } from "@playwright/test";

const onPath = (name: string) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name));
// The shell draws no window around a page, which saves much of the tests' CPU.
const browsers = ["chromium-headless-shell", "chromium"].flatMap(onPath);

export default defineConfig({
  testDir: "e2e",
  globalSetup: "./e2e/stage/setup.ts",
  // Much of a test is waiting for the fleet.
  workers: 2,
  forbidOnly: true,
  // These only end a test that has failed, so they are long enough for a machine that is busy with others.
  timeout: 240_000,
  expect: { timeout: 60_000 },
  reporter: "list",
  use: {
    actionTimeout: 60_000,
    locale: "en-GB",
    timezoneId: "Europe/Stockholm",
    viewport: { width: 1440, height: 900 },
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: process.env.CHROMIUM ?? browsers.find((path) => existsSync(path)),
      args: ["--disable-gpu", "--disable-quic"],
    },
  },
});
