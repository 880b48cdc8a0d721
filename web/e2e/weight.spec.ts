import type { Page, Request } from "@playwright/test";

import { expect, test } from "./stage";

const BUDGET = 150_000;

/** The bytes of the page's files on the wire, headers included, once `ready` has come. */
async function weigh(page: Page, ready: () => Promise<void>): Promise<number> {
  const requests: Request[] = [];
  page.on("request", (request) => requests.push(request));
  await page.goto("/console/");
  await ready();
  await page.evaluate(async () => (await document.fonts.ready).status);
  const files = requests.filter((request) => request.resourceType() !== "fetch");
  expect(files.map((file) => file.resourceType())).toEqual(
    expect.arrayContaining(["document", "script", "stylesheet"]),
  );
  const sizes = await Promise.all(files.map((file) => file.sizes()));
  const bytes = sizes.reduce((sum, size) => sum + size.responseBodySize + size.responseHeadersSize, 0);
  console.log(`${test.info().title}: ${bytes} bytes in ${files.length} files`);
  return bytes;
}

test("the sign-in page loads under 150 KB", async ({ page }) => {
  expect(await weigh(page, () => expect(page.getByLabel("Password")).toBeVisible())).toBeLessThan(BUDGET);
});

test("an operator's first page loads under 150 KB", async ({ page, signIn }) => {
  await signIn("operator");
  expect(await weigh(page, () => expect(page.getByRole("main")).toContainText("member-1"))).toBeLessThan(BUDGET);
});
