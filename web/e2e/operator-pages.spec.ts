// Each of the operator's pages shows the fleet, and axe finds nothing serious on it in either theme.

import { expect, expectAccessibleInBothThemes, MARKUP, test } from "./stage";

/** A path, and some of what the page shows once it has loaded. */
const PAGES: Record<string, (string | RegExp)[]> = {
  "?namespace=genomics": ["Ready", "assemble", "sequencing"],
  jobs: ["Running", "Quota short", "Succeeded"],
  "jobs/genomics/assemble": ["Short by"],
  "jobs/genomics/align": [MARKUP],
  "calendar?days=7&resource=cpu": ["shell-101", "kernel-upgrade", /6 CPUs until/],
  queues: ["campus", /CPU\s*6(\.\d)? of 10/],
  clusters: ["member-1", "Ready"],
  usage: ["CPU-hours", "Share of"],
  schedules: ["nightly-qc", "30 2 * * *"],
  "schedules/genomics/nightly-qc": ["On request", "Succeeded"],
  bastions: ["disk-full", "192.0.2.7/32"],
};

test("every page shows the fleet, and passes axe in both themes", async ({ page, signIn }) => {
  await page.goto("/console/jobs");
  await expect(page.getByRole("heading", { name: "Sign in" })).toBeVisible();
  await expectAccessibleInBothThemes(page);

  await signIn("operator");
  for (const [path, texts] of Object.entries(PAGES)) {
    await test.step(`/${path}`, async () => {
      await page.goto(`/console/${path}`);
      for (const text of texts) await expect(page.getByRole("main")).toContainText(text);
      await expectAccessibleInBothThemes(page);
    });
  }
});

test("a chosen theme overrides the system's, and outlasts a reload", async ({ page }) => {
  const brightness = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)));
  await page.goto("/console/");
  await expect(page.getByRole("radio", { name: "As the system" })).toBeChecked();
  expect(await brightness()).toBeGreaterThan(200);
  await page.getByRole("radio", { name: "Dark" }).check();
  await page.reload();
  await expect(page.getByRole("radio", { name: "Dark" })).toBeChecked();
  expect(await brightness()).toBeLessThan(50);
});
