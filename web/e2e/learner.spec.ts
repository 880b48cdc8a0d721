import { button, closeClasses, fence, make, makeScenario, openClass, register, screen, type } from "./classes";
import { expect, expectAccessible, expectAccessibleInBothThemes, MARKUP, roadstead, stage, test } from "./stage";

test.afterEach(closeClasses);

test("a learner finishes a scenario in a real shell, through a reload, a lost network and a pause", async ({
  page,
  context,
}) => {
  const code = await openClass("Harbour school", { scenarios: ["first-steps"] });
  await page.goto(`/console/register?code=${code}`);
  await expect(page.getByLabel("Access code")).toHaveValue(code);
  await expectAccessibleInBothThemes(page);
  const scripts: string[] = [];
  page.on("request", (request) => scripts.push(request.url()));
  const email = await register(page, code);
  await expect(button(page, "Start")).toBeVisible();
  await expectAccessibleInBothThemes(page);
  const hasTerminal = () => scripts.some((address) => /\/Terminal-.*\.js$/.test(address));
  expect(hasTerminal()).toBe(false);

  await button(page, "Start").click();
  await expect(page.getByText(/^This machine is yours alone\. Its address is \d+\.\d+/)).toBeVisible();
  await button(page, /^Run mkdir/).click();
  await type(page, "ship=Albatross; echo moored-$((6 * 7))");
  await expect(screen(page)).toContainText("moored-42");
  expect(hasTerminal()).toBe(true);
  await page.keyboard.press("Control+m");
  await expect(page.getByRole("tab", { name: "box" })).toBeFocused();

  await button(page, "Next").press("Enter");
  await expect(page.getByRole("heading", { name: "Keep a log" })).toBeFocused();
  const log = page.getByRole("group", { name: "Task log" });
  await button(log, "Check").click();
  await expect(log).toContainText("Not yet.");
  await expectAccessibleInBothThemes(page);

  await page.reload();
  await expect(page.getByRole("heading", { name: "Keep a log" })).toBeVisible();
  await expect(screen(page)).toContainText("moored-42");
  await type(page, "echo reloaded-$ship-$PWD");
  await expect(screen(page)).toContainText("reloaded-Albatross-/tmp/harbour");

  await context.setOffline(true);
  await expect(page.getByText("This computer is offline. Reconnecting…")).toBeVisible();
  await context.setOffline(false);
  await type(page, "echo reconnected-$ship");
  await expect(screen(page)).toContainText(/moored-42.*reconnected-Albatross/);

  await button(page, "Pause").click();
  await expect(page.getByText("The machines are kept as they are, until")).toBeVisible();
  await expect(button(page, /^Write/)).toBeDisabled();
  await expectAccessible(page);
  await button(page.getByRole("main"), "Resume").click();

  await button(page, "Write arrivals.csv").click();
  await page.getByText("echo Gannet,timber >> arrivals.csv cat").click();
  await expect(screen(page)).toContainText(/Tern,salt\s*Gannet,timber/);
  await button(log, "Check again").click();
  await expect(log).toContainText("Passed.");

  await button(page, "Next").click();
  await button(page, "Write count.sh").click();
  await button(page, /^Run sh count/).click();
  await expect(screen(page)).toContainText("2 timber");
  await button(page, "Check").click();
  await expect(button(page, "Tasks 2/2")).toBeVisible();
  await button(page, "Finish").click();
  await button(page.getByRole("dialog"), "Finish").click();
  await page.getByRole("link", { name: "Back to your classes" }).click();
  await expect(page.getByRole("article")).toContainText("Completed");
  expect(await roadstead(`lab progress --event ${code} -o csv`)).toContain(
    `${email},first-steps,First steps in a shell,Completed,3,3`,
  );
});

test("every block works, markup does not run, and a machine's page cannot read the sign-in", async ({ page }) => {
  const spy = `<p id=seen></p><script>
    const attempt = (read) => { try { return String(read()) } catch (error) { return error.name } };
    seen.textContent = JSON.stringify({
      parent: attempt(() => parent.localStorage.length), own: attempt(() => localStorage.length),
      origin: location.origin, address: location.href + document.referrer + document.cookie,
    });</script>`;
  const answers = [{ title: "Cork", correct: true }, { title: "Lead" }];
  const questions = [{ title: "Which floats?", type: "radio", weight: 1, answers }];
  const quiz = await make("Quiz", {
    title: "Exam",
    max_attempts: 1,
    pool_size: 1,
    success_threshold: 50,
    validation_type: "detailed",
    questions,
  });
  const text = [
    `${MARKUP} <script>alert(2)</script> [a link](javascript:alert(3)) <b onclick="alert(4)">bold</b>`,
    "You are in ${session}.",
    fence(`note:warn:${MARKUP}`, "Mind the tide."),
    fence("hidden:A hint", "~~~ctr:box:1\necho once-$((1 + 1))\n~~~"),
    fence("glossary:roadstead", "A sheltered anchorage."),
    fence("mermaid", `graph LR\n  A["${MARKUP}"] --> B`),
    fence("quiz:Knots:2", `-$title-: ${MARKUP}\n-$type-: radio\n- Bowline:(x)\n- Granny:()`),
    fence("file:html:/tmp/index.html:box", spy),
    fence("ctr:box", "httpd -p 8080 -h /tmp"),
  ];
  const scenario = await makeScenario(`Blocks ${MARKUP}`, [[MARKUP, text.join("\n\n"), quiz]]);
  const webinterfaces = JSON.stringify([{ name: "Site", port: 8080 }]);
  const template = await make("VirtualMachineTemplate", {
    image: "busybox:1.37",
    config_map: { cpu: "100m", memory: "64Mi", webinterfaces },
  });
  const environment = await make("Environment", { template_mapping: { [template]: {} } });
  const course = await make("Course", {
    name: btoa(MARKUP),
    scenarios: [scenario, "first-steps"],
    virtualmachines: [{ box: template }],
    keep_vm: true,
  });
  await register(
    page,
    await openClass(MARKUP, { courses: [course], required_vms: { [environment]: { [template]: 1 } } }),
  );
  await expect(page.getByRole("heading", { name: MARKUP, exact: true })).toBeVisible();
  await button(page.getByRole("article", { name: `Blocks ${MARKUP}` }), "Start").click();

  await expect(page.getByRole("heading", { name: MARKUP, exact: true })).toBeVisible();
  await expect(page.getByText(`${MARKUP} <script>alert(2)</script>`)).toBeVisible();
  await expect(page.locator(".prose :is(script, [onerror], [onclick], [href], [src=x])")).toHaveCount(0);
  await expect(page.getByText(/^You are in ss-\w+\.$/)).toBeVisible();
  await expect(page.getByRole("note")).toContainText(MARKUP);
  await expect(page.getByRole("img", { name: /^A diagram/ })).not.toHaveJSProperty("naturalWidth", 0);
  await button(page, "roadstead").press("Enter");
  await expect(page.getByText("A sheltered anchorage.")).toBeVisible();
  await page.getByText("A hint").click();
  await button(page, /^Run echo once/).click();
  await expect(screen(page)).toContainText("once-2");

  const knots = page.getByRole("group", { name: "Knots" });
  for (const [answer, mark] of [
    ["Granny", "0 of 1 right"],
    ["Bowline", "1 of 1 right"],
  ] as const) {
    await knots.getByLabel(answer).check();
    await button(knots, "Hand in").click();
    await expect(knots.getByRole("status")).toHaveText(mark);
    if (answer === "Granny") await button(knots, "Try again").click();
  }
  const exam = page.getByRole("group", { name: "Exam" });
  await button(exam, "Start the quiz").click();
  await exam.getByLabel("Cork").check();
  await page.reload();
  await expect(knots.getByRole("status")).toHaveText("1 of 1 right");
  await page.getByText("A hint").click();
  await expect(button(page, /^Done echo once/)).toBeDisabled();
  await button(exam, "Hand in").click();
  await expect(exam.getByRole("status")).toHaveText("100%Passed");
  await expectAccessibleInBothThemes(page);

  await page.getByRole("tab", { name: "Site" }).click();
  await expect(page.getByText("Nothing answers on port 8080 yet")).toBeVisible();
  await button(page, "Write /tmp/index.html").click();
  await button(page, /^Run httpd/).click();
  await page.getByRole("tab", { name: "Site" }).click();
  const seen = page.frameLocator("iframe").locator("#seen");
  await expect(seen).toContainText("origin");
  const { address, ...rest } = JSON.parse(await seen.innerText()) as { address: string };
  expect(rest).toEqual({ parent: "SecurityError", own: "0", origin: stage().shellOrigin });
  const stored = await page.evaluate(() => localStorage.getItem("roadstead.session") ?? "");
  expect(address).not.toContain((JSON.parse(stored) as { labs: { token: string } }).labs.token);

  await button(page, "Finish").click();
  await button(page, "Go to the next").click();
  await expect(page.getByRole("heading", { name: "Find your way" })).toBeVisible();
  await page.getByRole("tab", { name: "box" }).click();
  await expect(screen(page), "a course that keeps its machines keeps the shell").toContainText("httpd -p 8080");
});
