import { readFile } from "node:fs/promises";

import type { Locator } from "@playwright/test";

import { button, closeClasses, fence, openClass, register, screen, type, unique } from "./classes";
import { at, expect, expectAccessible, expectAccessibleInBothThemes, kubectl, MARKUP, test } from "./stage";

test.afterEach(closeClasses);

/** The ledger has five seconds to answer. On a machine that is too busy for that, an organiser asks again. */
async function expectVerdict(fit: Locator, verdict: string | RegExp): Promise<void> {
  const again = fit.getByRole("button", { name: "Ask again" });
  await expect(async () => {
    if (await again.isVisible()) await again.click({ timeout: 6_000 });
    await expect(fit).toContainText(verdict, { timeout: 6_000 });
  }).toPass({ timeout: 60_000 });
}

test("an organiser sees that a class does not fit, books one that does, and hands out codes", async ({
  page,
  signIn,
  otherPage,
}) => {
  const name = `${unique("Tides")} ${MARKUP}`;
  await signIn("operator");
  await page.goto("/console/classes");
  await page.getByRole("link", { name: "Schedule a class" }).click();
  await page.getByLabel("Name").fill(name);
  await page.getByLabel("Start", { exact: true }).fill(at(30, 9).slice(0, 16));
  await page.getByLabel(/^First steps in a shell/).check();
  await page.getByLabel("Learners", { exact: true }).fill("5000");
  const fit = page.getByRole("region", { name: "Does it fit?" });
  await expectVerdict(fit, /It does not fit.*cpu/);
  await expectAccessibleInBothThemes(page);
  const code = await page.getByLabel("Access code").inputValue();
  expect(await kubectl("get scheduledevents -n hobbyfarm -o yaml"), "asking writes nothing").not.toContain(code);
  await button(page, "Book the class").click();
  await expect(page.getByRole("alert").filter({ hasText: "Not saved" })).toBeVisible();

  await page.getByLabel("Learners", { exact: true }).fill("3");
  await expectVerdict(fit, "It fits");
  await button(page, "Book the class").click();
  await expect(page.getByRole("heading", { name })).toBeVisible();
  await expect(page.getByText("Booked", { exact: true })).toBeVisible();
  const id = new URL(page.url()).pathname.split("/").at(-1) ?? "";
  const booked = `get reservations -n hobbyfarm -l hobbyfarm.io/scheduledevent=${id} -o jsonpath={..spec.podSets[*].count}`;
  expect(await kubectl(booked)).toBe("3");

  await button(page, "Make codes").click();
  await page.getByLabel("How many").fill("2");
  await button(page, "Make them").click();
  const codes = page.getByRole("table", { name: "One-time codes" });
  await expect(codes.getByText("Unused")).toHaveCount(2);
  await expectAccessibleInBothThemes(page);
  const learner = await otherPage();
  const email = await register(learner, await codes.locator("code").first().innerText());
  await expect(learner.getByRole("article")).toContainText("Opens in");
  await learner.close();
  await expect(codes).toContainText(email);

  await page.getByRole("link", { name: "Edit" }).click();
  await expect(page.getByLabel("Learners", { exact: true })).toHaveValue("3");
  await page.getByLabel("Learners", { exact: true }).fill("4");
  await expectVerdict(fit, "It fits");
  await button(page, "Save the class").click();
  await expect(page.getByRole("heading", { name })).toBeVisible();
  expect(await kubectl(booked)).toBe("4");

  await page.getByRole("main").getByRole("link", { name: "Classes" }).click();
  await expect(page.getByRole("link", { name })).toBeVisible();
  await expectAccessible(page);
  await page.getByRole("link", { name }).click();
  await button(page, "Delete the class").click();
  await button(page, "Delete class").click();
  await expect(page.getByRole("link", { name: "Shell 101" })).toBeVisible();
  await expect(page.getByRole("link", { name })).toBeHidden();
});

test("an organiser watches a class, opens a machine on the record, and frees it for the next in line", async ({
  page,
  signIn,
  otherPage,
}) => {
  const code = await openClass("One seat", { scenarios: ["first-steps"] });
  const [first, second] = await Promise.all([otherPage(), otherPage(), signIn("operator")]);
  await page.goto(`/console/classes/${code}`);
  await expect(page.getByText("Nobody has joined yet")).toBeVisible();
  const [seated, waiting] = await Promise.all([
    register(first, code),
    register(second, code, `=${unique("<b>x</b>")}`),
  ]);
  await button(first, "Start").click();
  await type(first, "echo left-by-the-$((0 + 1))st | tee /tmp/note");
  await expect(screen(first)).toContainText("left-by-the-1st");
  await button(first, "Next").click();
  await button(second, "Start").click();
  await expect(second.getByText("Next in line")).toBeVisible();
  await expectAccessible(second);

  const row = (email: string) => page.getByRole("row").filter({ hasText: email });
  await expect(row(waiting)).toContainText("In line, number 1");
  await expect(row(seated).getByRole("img", { name: "Step 2 of 3" })).toBeVisible();
  await expectAccessibleInBothThemes(page);
  const machine = await row(seated).locator(".mono").innerText();
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Export progress").click()]);
  const csv = await readFile(await download.path(), "utf8");
  expect(csv).toContain(`${seated},first-steps,First steps in a shell,Active,2,3`);
  expect(csv).toContain(`\n'${waiting},`);

  await row(seated).getByRole("link", { name: "Open" }).click();
  await expect(page.getByRole("heading", { name: "Keep a log" })).toBeVisible();
  await type(page, "cat /tmp/note");
  await expect(screen(page)).toContainText("left-by-the-1st");
  await expect(screen(first)).not.toContainText("cat /tmp/note");
  await expectAccessible(page);
  const audit = `get events -n hobbyfarm --field-selector reason=StaffAccess,involvedObject.name=${machine}`;
  await expect.poll(() => kubectl(audit)).toContain("(operator@example.org) opened");

  await page.getByRole("link", { name: "Class" }).click();
  await button(page, `End the session of ${seated}`).click();
  await button(page, "End session").click();
  await expect(first.getByRole("link", { name: "Back to your classes" })).toBeVisible();
  await type(second, "cat /tmp/note");
  await expect(screen(second)).toContainText("No such file");

  await second.goto(page.url());
  await expect(second.getByText("You may not see the class")).toBeVisible();
  await Promise.all([first.close(), second.close()]);
});

test("an author writes a scenario with a preview, is shown a mistake, and overwrites nobody unasked", async ({
  page,
  signIn,
}) => {
  const name = `${unique("Knots")} ${MARKUP}`;
  await signIn("operator");
  await page.goto("/console/scenarios");
  await expect(page.getByRole("link", { name: "First steps in a shell" })).toBeVisible();
  await expectAccessible(page);
  await page.getByRole("link", { name: "Write a scenario" }).click();
  await page.getByLabel("Name", { exact: true }).fill(name);
  await page.getByLabel("Template").selectOption("busybox");
  await expectAccessible(page);
  await page.getByRole("tab", { name: "Tasks" }).click();
  await button(page, "Add a task").click();
  await page.getByLabel("Command", { exact: true }).fill("test -e /tmp/knot");
  await expectAccessible(page);

  await page.getByRole("tab", { name: "Steps" }).click();
  const [text, preview] = [page.getByLabel("Text of the step"), page.getByRole("region", { name: "Preview" })];
  await text.fill(`Tie **ø** ${MARKUP}\n\n${fence("ctr:bax", "touch /tmp/knot")}\n`);
  await expect(preview.locator("strong")).toHaveText("ø");
  await button(page, /^Line 3 Unknown machine bax/).click();
  await expectAccessibleInBothThemes(page);
  await page.keyboard.type("```ctr:box");
  await page.keyboard.press("Control+End");
  await button(page, "Check").first().click();
  await expect(preview.getByRole("group", { name: "Task task-1" })).toBeVisible();
  await expect(button(page, /^Line/)).toBeHidden();
  const written = await text.inputValue();
  await page.keyboard.press("Control+s");
  await page.waitForURL(/scenarios\/s-/);
  await page.reload();
  await expect(text).toHaveValue(written);

  const id = page.url().split("/").at(-1) ?? "";
  const other = await page.context().newPage();
  await other.goto(page.url());
  await other.getByLabel("Title of the step").fill("Mine");
  await page.getByLabel("Title of the step").fill("First");
  await button(page, "Save").click();
  await expect(page.getByText("The scenario is saved.")).toBeVisible();
  await button(other, "Save").click();
  await button(other, "Overwrite theirs").click();
  await expect(other.getByText("The scenario is saved.")).toBeVisible();
  expect(atob(await kubectl(`get scenario ${id} -n hobbyfarm -o jsonpath={.spec.steps[0].title}`))).toBe("Mine");
});
