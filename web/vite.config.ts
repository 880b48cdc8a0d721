import { defineConfig } from "vitest/config";

/** Where `npm run dev` finds a running Roadstead: the address of its `--http-listen`. */
const server = process.env.ROADSTEAD_URL;

export default defineConfig({
  base: "/console/",
  build: {
    // The first browsers with `light-dark()`.
    target: ["chrome123", "firefox120", "safari17.5"],
    // The Content-Security-Policy takes fonts from this origin only, so none may become a `data:` URL.
    assetsInlineLimit: 0,
    modulePreload: { polyfill: false },
    reportCompressedSize: false,
  },
  server: { proxy: server ? { "^/(console/api/|(?!console))": { target: server, ws: true } } : {} },
  test: {
    include: ["src/**/*.test.{ts,tsx}"],
    // Days of 23 and 25 hours are tested in a zone that has them.
    env: { TZ: "Europe/Stockholm" },
    // These only end a test that has failed, so they are long enough for a machine that is busy with others.
    testTimeout: 60_000,
    expect: { poll: { timeout: 30_000 } },
  },
});
