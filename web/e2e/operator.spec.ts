// What operators and job owners do in the console.

import { randomUUID } from "node:crypto";

import type { Page } from "@playwright/test";

import { apply, at, expect, expectAccessible, job, kubectl, makeLink, MARKUP, roadstead, test } from "./stage";

const unique = (stem: string) => `${stem}-${randomUUID().slice(0, 6)}`;
const rowOf = (page: Page, name: string) => page.getByRole("row").filter({ hasText: name });
const dialogButton = (page: Page, name: string) => page.getByRole("dialog").getByRole("button", { name, exact: true });

test("an operator finds why a job waits, by keyboard", async ({ page, signIn }) => {
  await signIn("operator");
  await page.goto("/console/");
  await page.getByRole("link", { name: "Jobs", exact: true }).press("Enter");
  await expect(page.getByRole("heading", { name: "Jobs" })).toBeFocused();
  await expect(rowOf(page, "align")).toContainText("Running");

  await page.keyboard.press("/");
  await page.keyboard.type("assemble");
  await expect(rowOf(page, "align")).toHaveCount(0);
  await expect(rowOf(page, "assemble")).toContainText("Quota short");
  await page.getByRole("link", { name: "assemble" }).press("Enter");

  // It needs 8 CPUs. Its queue has 10 and may borrow 2, and `align` holds 6.
  const why = page.getByRole("region", { name: "Why it waits" });
  await expect(why.getByRole("row").last().getByRole("cell")).toHaveText([/life-science/, "CPU", "8", "6", "2"]);
  await expect(why).toContainText(/Expected start\s*in \d+h/);
  await expect(why).toContainText("align");
  await expect(why.getByRole("listitem").filter({ hasText: "hub" })).toBeVisible();
});

test("a window is dragged out on the calendar, booked once it fits, and cancelled", async ({ page, signIn }) => {
  const [name, day] = [unique("paper"), at(20, 0).slice(0, 10)];
  await signIn("vision");
  await page.goto(`/console/calendar?days=1&from=${day}`);
  await expect(page.getByRole("button", { name: "Book on hub" })).toBeVisible();
  const hub = page.getByRole("region", { name: "hub" });
  const band = hub.getByRole("img", { name: "4 GPUs free", exact: true });
  const { width = 0 } = (await band.boundingBox()) ?? {};
  const hour = (hour: number) => ({ x: (width * hour) / 24, y: 10 });
  await band.dragTo(band, { sourcePosition: hour(11.1), targetPosition: hour(13.9) });

  const form = page.getByRole("dialog", { name: "Book a window" });
  await expect(form.getByLabel("Start")).toHaveValue(new RegExp(`^${day}T1[01]:`));
  await expect(form.getByLabel("Cluster")).toHaveValue("hub");
  await form.getByLabel("Name", { exact: true }).fill(name);
  await form.getByLabel("Pods").fill("50");
  await expect(form.getByRole("status")).toContainText("It does not fit");
  await form.getByLabel("Pods").fill("3");
  await expect(form.getByRole("status")).toContainText("It fits on hub");
  await expectAccessible(page);
  await dialogButton(page, "Book").click();
  // It closes once the verdict is stored, and the calendar may show the booking before that.
  await expect(form).toBeHidden();

  await expect(hub.getByRole("img", { name: "1 to 4 GPUs free" })).toBeVisible();
  await expect(hub).toContainText("3 GPUs for 3h");
  const stored = "jsonpath={.status.phase},{.status.placement.cluster},{.spec.podSets[0].count}";
  expect(await kubectl(`get reservation ${name} -n vision -o ${stored}`)).toBe("Confirmed,hub,3");

  await hub.getByRole("button", { name }).click();
  await dialogButton(page, "Cancel reservation").click();
  await expect(page.getByRole("dialog", { name: `Cancel ${name}?` })).toBeVisible();
  await dialogButton(page, "Cancel reservation").click();
  await expect(band).toBeVisible();
  await expect(rowOf(page, name)).toHaveCount(0);
});

test("a job appears by itself, markup in its author's name and its log stays text, and it is cancelled", async ({
  page,
}) => {
  const name = unique("marked");
  await page.goto(await makeLink(`--as=${MARKUP}`, "--as-group=vision"));
  await expect(page.getByRole("banner")).toContainText(MARKUP);
  await page.goto(`/console/jobs?search=${name}`);
  await expect(page.getByText("No job matches")).toBeVisible();

  const script = `printf '\\033[31m%s\\033[0m\\n' '${MARKUP}'; while true; do echo tick $((i=i+1)); sleep 1; done`;
  const manifest = JSON.stringify(job("vision", name, script, { cpu: "100m" }, 1));
  await kubectl(["create", `--as=${MARKUP}`, "--as-group=vision", "-f", "-"], manifest);
  await expect(rowOf(page, name)).toContainText(MARKUP);
  await page.getByRole("link", { name }).click();
  await expect(page.getByRole("region", { name: "Details" })).toContainText(MARKUP);
  const log = page.getByRole("group", { name: "Lines of the log" });
  await expect(log).toContainText(`${MARKUP}\ntick 1`);
  const before = await log.innerText();
  await expect(log).not.toHaveText(before);
  await expect(page.locator("img[src=x]")).toHaveCount(0);

  await page.getByRole("button", { name: "Cancel job" }).click();
  await dialogButton(page, "Cancel job").click();
  await expect(page.getByRole("heading", { name: "Jobs" })).toBeVisible();
  await kubectl(`wait job/${name} -n vision --for delete --timeout 100s`);

  await page.goto(`/console/jobs/vision/${encodeURIComponent(MARKUP)}`);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(MARKUP);
});

test("a sweep tells its failures apart, and one of its tasks is read and cancelled", async ({ page, signIn }) => {
  const name = unique("grid");
  const script = "echo seed $ROADSTEAD_TASK_INDEX; [ $ROADSTEAD_TASK_INDEX = 0 ] && exit 3; sleep 600";
  const flags = `--array 0-1 --name ${name} -n vision --image busybox:1.37 --cpu 100m --retries 0`;
  await roadstead([...`submit ${flags} -- sh -c`.split(" "), script]);
  await signIn("vision");
  await page.goto(`/console/jobs?search=${name}`);
  await expect(rowOf(page, name)).toContainText("1 failed");
  await page.getByRole("link", { name }).click();
  await expect(rowOf(page, "Exit code 3").getByRole("link")).toHaveText("0");
  await expectAccessible(page);

  await page.getByRole("link", { name: `${name}-1` }).click();
  await expect(page.getByRole("group", { name: "Lines of the log" })).toHaveText("seed 1");
  await page.getByRole("button", { name: "Cancel task" }).click();
  await dialogButton(page, "Cancel task").click();
  await expect(rowOf(page, "Cancelled").getByRole("link")).toHaveText("1");
  await kubectl(`delete sweep ${name} -n vision --wait=false`);
});

test("a Bastion is cut only once that is confirmed", async ({ page, signIn }) => {
  const name = unique("repair");
  const { apiVersion, kind, spec } = JSON.parse(await kubectl("get bastion disk-full -n vision -o json")) as Record<
    string,
    unknown
  >;
  await apply([{ apiVersion, kind, metadata: { namespace: "vision", name }, spec }]);
  await signIn("operator");
  await page.goto("/console/bastions");
  const card = page.getByRole("region", { name: `vision/${name}` });
  await expect(card).toContainText(MARKUP);

  const cut = card.getByRole("button", { name: "Cut access" });
  await cut.press("Enter");
  await expect(dialogButton(page, "Go back")).toBeFocused();
  await page.keyboard.press("Escape");
  // The browser tells the page of the closing only with its next frame.
  await expect(page.locator("dialog")).toHaveCount(0);
  await expect(cut).toBeFocused();
  await cut.press("Enter");
  await dialogButton(page, "Cut access").click();
  await expect(card).toHaveCount(0);
  await kubectl(`wait bastion/${name} -n vision --for delete --timeout 100s`);
});

test("a page says when it is out of date, keeps what it had, and recovers", async ({ page, context, signIn }) => {
  await signIn("genomics");
  await page.goto("/console/queues");
  await expect(rowOf(page, "life-science")).toBeVisible();
  await context.setOffline(true);
  await expect(page.getByText("The server cannot be reached.")).toBeVisible();
  await expect(rowOf(page, "life-science")).toBeVisible();
  await context.setOffline(false);
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await expect(page.getByText("The server cannot be reached.")).toHaveCount(0);
});
