// What a spec imports. All specs share one fleet, which `seed.ts` describes.

import { AxeBuilder } from "@axe-core/playwright";
import { type APIResponse, type BrowserContext, expect, type Page, test as base } from "@playwright/test";

import type { Session } from "../../src/api/session";
import { roadstead } from "./commands";
import { OPERATOR } from "./seed";
import type { Stage } from "./setup";

export { apply, kubectl, roadstead, SYSTEM, tokenOf, until } from "./commands";
export { at, job, MARKUP, OPERATOR } from "./seed";
export { expect };

/** The operator may do anything, in Kubernetes and in labs. The others may edit the namespace of their name. */
export type Who = "operator" | "genomics" | "vision";

export type SignedIn = Session & { token: string };

/** Calls the console's API as one person. `path` follows `/console/api/`. */
export type Caller = (path: string, method?: string, data?: object) => Promise<APIResponse>;

interface Fixtures {
  /** Signs the browser in, without the sign-in page. Go to a page afterwards. */
  signIn: (who: Who) => Promise<SignedIn>;
  /** Likewise, to a labs account alone. Returns its token. */
  signInToLabs: (email: string, password: string) => Promise<string>;
  /** A page in another person's browser, which is watched for faults as `page` is. */
  otherPage: () => Promise<Page>;
  /** Needs no browser. */
  callAs: (who: Who | SignedIn) => Promise<Caller>;
}

export function stage(): Stage {
  return JSON.parse(process.env.STAGE ?? "") as Stage;
}

/** A link that signs in once. `flags` are those of `roadstead console link`. */
export async function makeLink(...flags: string[]): Promise<string> {
  return (await roadstead(["console", "link", `--url=${stage().origin}`, ...flags])).trim();
}

/** A session for whom `flags` name. */
export async function sessionByLink(...flags: string[]): Promise<SignedIn> {
  return post("link", { link: (await makeLink(...flags)).split("#link=")[1] });
}

export function sessionByToken(token: string): Promise<SignedIn> {
  return post("token", { token });
}

/** Fails on what axe rates serious or critical. */
export async function expectAccessible(page: Page): Promise<void> {
  const { violations } = await new AxeBuilder({ page }).options({ iframes: false }).setLegacyMode().analyze();
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  expect(serious.flatMap(({ id, nodes }) => nodes.map((it) => `${id}: ${it.html}\n${it.failureSummary}`))).toEqual([]);
}

export async function expectAccessibleInBothThemes(page: Page): Promise<void> {
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await expectAccessible(page);
  }
}

export const test = base.extend<Fixtures>({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from this pattern.
  baseURL: ({}, use) => use(stage().origin),

  context: async ({ context }, use) => {
    const faults: string[] = [];
    watch(context, faults);
    await use(context);
    expect(faults).toEqual([]);
  },

  otherPage: async ({ browser }, use) => {
    const faults: string[] = [];
    const contexts: BrowserContext[] = [];
    await use(async () => {
      const context = await browser.newContext();
      contexts.push(context);
      watch(context, faults);
      return context.newPage();
    });
    await Promise.all(contexts.map((context) => context.close()));
    expect(faults).toEqual([]);
  },

  signIn: ({ page }, use) =>
    use(async (who) => {
      const session = await sessionOf(who);
      await store(page, session);
      return session;
    }),

  signInToLabs: ({ page, request }, use) =>
    use(async (email, password) => {
      const response = await request.post("/auth/authenticate", { form: { email, password } });
      await expect(response).toBeOK();
      const token = ((await response.json()) as { message: string }).message;
      await store(page, { labs: { email, token } });
      return token;
    }),

  callAs: ({ request }, use) =>
    use(async (who) => {
      const { token } = typeof who === "string" ? await sessionOf(who) : who;
      const headers = { Authorization: `Bearer ${token}` };
      return (path, method = "GET", data) => request.fetch(`/console/api/${path}`, { method, headers, data });
    }),
});

/** Notes what fails a test: an error in a script, a breach of the Content-Security-Policy, or an `alert` that ran. */
function watch(context: BrowserContext, faults: string[]): void {
  context.on("weberror", (error) => faults.push(error.error().stack ?? error.error().message));
  context.on("console", (message) => {
    if (message.text().includes("Content Security Policy")) faults.push(message.text());
  });
  context.on("dialog", (dialog) => {
    if (dialog.type() === "alert") faults.push(`a script ran alert(${dialog.message()})`);
    void dialog.accept();
  });
}

function sessionOf(who: Who): Promise<SignedIn> {
  if (who !== "operator") return sessionByToken(stage().tokens[who]);
  return sessionByLink("--as=operator", "--as-group=system:masters", `--labs-account=${OPERATOR.email}`);
}

async function post(way: string, body: object): Promise<SignedIn> {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${stage().origin}/console/api/sign-in/${way}`, request);
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as SignedIn;
}

/** Any document of the origin can write its storage, and this is the smallest. */
async function store(page: Page, session: Session): Promise<void> {
  await page.goto("/console/api/config");
  await page.evaluate((text) => localStorage.setItem("roadstead.session", text), JSON.stringify(session));
}
