// Scenarios, classes and learners for the specs of labs. Each has a name of its own, so that a fleet can be used again.

import { randomUUID } from "node:crypto";

import type { Locator, Page } from "@playwright/test";

import { apply, expect, kubectl, stage } from "./stage";

export const PASSWORD = "a long enough password";

export const unique = (prefix: string): string => `${prefix}-${randomUUID().slice(0, 8)}`;

export const fence = (info: string, body: string): string => `\`\`\`${info}\n${body}\n\`\`\``;

const base64 = (text: string) => Buffer.from(text).toString("base64");

/** Applies an object of `hobbyfarm.io`, and returns its name. */
export async function make(kind: string, spec: object, name = unique(kind.toLowerCase())): Promise<string> {
  await apply([{ apiVersion: "hobbyfarm.io/v1", kind, metadata: { namespace: "hobbyfarm", name }, spec }]);
  return name;
}

/** `steps` are titles, texts and perhaps Quizzes. It has the machine `box`. */
export function makeScenario(name: string, steps: [string, string, string?][], more: object = {}): Promise<string> {
  return make("Scenario", {
    name: base64(name),
    description: base64(`About ${name}`),
    steps: steps.map(([title, content, quiz]) => ({ title: base64(title), content: base64(content), quiz })),
    virtualmachines: [{ box: "busybox" }],
    ...more,
  });
}

const opened: string[] = [];

/** A class that is open, with one machine. Its name is also its code. */
export async function openClass(title: string, more: object): Promise<string> {
  const name = unique("class");
  const [start_time, end_time] = [-60_000, 3_600_000].map((ahead) => new Date(Date.now() + ahead).toISOString());
  const spec = { event_name: title, access_code: name, start_time, end_time, required_vms: { pods: { busybox: 1 } } };
  await make("ScheduledEvent", { ...spec, restricted_bind: true, restricted_bind_value: name, ...more }, name);
  opened.push(name);
  await kubectl(`wait -n hobbyfarm --for create accesscode/${name} --timeout 100s`);
  return name;
}

/** Gives back the room of the classes that this worker has opened. */
export async function closeClasses(): Promise<void> {
  const names = opened.splice(0);
  if (names.length > 0) await kubectl(["delete", "scheduledevents", "-n", "hobbyfarm", "--wait=false", ...names]);
}

/** Registers on the page that a class's link leads to. */
export async function register(page: Page, code: string, email = `${unique("learner")}@example.org`): Promise<string> {
  await page.goto(`${stage().origin}/console/register?code=${code}`);
  await page.getByLabel("Email").fill(email);
  await page.getByLabel("Password").fill(PASSWORD);
  await page.getByLabel("Password").press("Enter");
  await expect(page.getByRole("heading", { name: "My classes", exact: true })).toBeVisible();
  return email;
}

export const button = (within: Page | Locator, name: string | RegExp): Locator =>
  within.getByRole("button", { name, exact: true });

/** The rows of the terminal in view. */
export const screen = (page: Page): Locator => page.locator("[data-link=open] .xterm-rows:visible");

export async function type(page: Page, line: string): Promise<void> {
  await screen(page).waitFor();
  await page.getByRole("textbox", { name: /^Terminal on/ }).focus();
  await page.keyboard.type(`${line}\n`);
}
