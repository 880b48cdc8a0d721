import type { Page } from "@playwright/test";

import { apply, expect, expectAccessible, kubectl, makeLink, OPERATOR, roadstead, test } from "./stage";
import { sessionByLink, sessionByToken, stage, SYSTEM, tokenOf } from "./stage";
import { startServer } from "./stage/server";

const submit = (page: Page) => page.getByRole("button", { name: "Sign in", exact: true }).click();
const signOut = (page: Page) => page.getByRole("button", { name: "Sign out" });
const stored = (page: Page) =>
  page.evaluate(() => JSON.parse(localStorage.getItem("roadstead.session") ?? "{}") as unknown);

async function comeFromProvider(page: Page, login: string, path: string): Promise<void> {
  await page.goto(path);
  await page.getByRole("button", { name: "Sign in with Campus" }).click();
  await page.getByLabel("Login").fill(login);
  await page.getByRole("button", { name: "Continue" }).click();
}

test("a Kubernetes token signs in with labs turned off, and signing out ends the session", async ({ page }) => {
  const server = await startServer("roadstead-console", ["--components=console", stage().pagesFlag]);
  try {
    const origin = `http://${await server.address("http")}`;
    const response = await page.goto(`${origin}/console/jobs`);
    expect(response?.headers()["content-security-policy"]).not.toContain("unsafe");
    await page.getByLabel("Kubernetes token").fill("guess");
    await submit(page);
    await expect(page.getByRole("alert")).toContainText("does not accept this token");
    await expect(page.getByLabel("Password")).toHaveCount(0);
    await expectAccessible(page);

    await page.getByLabel("Kubernetes token").fill(`Bearer ${stage().tokens.genomics}`);
    await submit(page);
    await expect(page.getByRole("link", { name: "assemble" })).toBeVisible();
    const session = (await stored(page)) as { token: string };
    const everywhere = JSON.stringify(session) + (await kubectl(`get consolesessions -n ${SYSTEM} -o json`));
    expect(everywhere).not.toContain(stage().tokens.genomics);
    expect(await page.context().cookies()).toEqual([]);

    // The stage's own console is another replica.
    const headers = { Authorization: `Bearer ${session.token}` };
    const elsewhere = async () => (await page.request.get("/console/api/session", { headers })).status();
    expect(await elsewhere()).toBe(200);
    await signOut(page).click();
    await expect(page.getByLabel("Kubernetes token")).toBeVisible();
    await expect.poll(elsewhere).toBe(401);
  } finally {
    await server.stop();
  }
});

test("a provider's groups decide what is seen, and the page that was asked for opens", async ({ page }) => {
  await comeFromProvider(page, "researcher", "/console/jobs");
  await expect(page.getByRole("link", { name: "assemble" })).toBeVisible();
  await expect(page).toHaveURL(/\/console\/jobs$/);
  await expect(page.getByRole("link", { name: "train" })).toHaveCount(0);
  expect(await stored(page)).toMatchObject({
    user: { username: "researcher@example.org", groups: ["genomics", "system:authenticated"] },
    labsNotice: expect.stringContaining("on no class's roster"),
  });
  await page.goto("/console/register?code=harbour");
  await expect(page.getByText("on no class's roster")).toBeVisible();
});

test("a provider's email is matched to a roster", async ({ page }) => {
  await roadstead("lab roster import - --event shell-101", "email\nstudent@example.org\n");
  await comeFromProvider(page, "student", "/console/learn");
  await expect(signOut(page)).toBeVisible();
  const { labs } = (await stored(page)) as { labs: { email: string; token: string } };
  expect(labs.email).toBe("student@example.org");
  const codes = await page.request.get("/auth/accesscode", { headers: { Authorization: `Bearer ${labs.token}` } });
  expect(atob(((await codes.json()) as { content: string }).content)).toContain("harbour");
});

test("an email that the provider has not verified signs nobody in", async ({ page }) => {
  await comeFromProvider(page, "unverified", "/console/");
  await expect(page.getByRole("alert")).toContainText("has not verified the email");
  expect(await stored(page)).toEqual({});

  await page.context().clearCookies();
  await comeFromProvider(page, "unverified", "/console/register?code=harbour");
  await expect(page.getByRole("alert")).toContainText("has not verified the email");
  await expect(page.getByLabel("Access code")).toHaveValue("harbour");
});

test("a provider's code is of no use to a sign-in that another browser began", async ({ page, request }) => {
  const headers = { Origin: stage().origin };
  const begin = async () => {
    const begun = await request.post("/console/api/sign-in/oidc/start", { headers });
    return (await begun.json()) as { url: string; flow: string };
  };
  const [theirs, ours] = [await begin(), await begin()];
  const back = page.waitForRequest(/\/console\/callback\?code/);
  await page.goto(theirs.url);
  await page.getByLabel("Login").fill("researcher");
  await page.getByRole("button", { name: "Continue" }).click();
  const code = new URL((await back).url()).searchParams.get("code");
  const finish = (flow: string, { url }: typeof ours) => {
    const data = { flow, code, state: new URL(url).searchParams.get("state") };
    return request.post("/console/api/sign-in/oidc", { headers, data });
  };
  expect(await (await finish(ours.flow, theirs)).text()).toContain("for another sign-in");
  expect(await (await finish(ours.flow, ours)).text()).toContain("cannot redeem the code");
  await expect(await finish(theirs.flow, theirs)).toBeOK();
});

test("a labs account signs in with its password", async ({ page }) => {
  await page.goto("/");
  await page.getByLabel("Email").fill(OPERATOR.email);
  await page.getByLabel("Password").fill("wrong");
  await submit(page);
  await expect(page.getByRole("alert")).toContainText("password is wrong");
  await page.getByLabel("Password").fill(OPERATOR.password);
  await submit(page);
  await expect(signOut(page)).toBeVisible();
});

test("a link works once, and leaves the address bar", async ({ page }) => {
  const link = await makeLink(`--labs-account=${OPERATOR.email}`);
  await page.goto(link);
  await expect(signOut(page)).toBeVisible();
  expect(page.url()).not.toContain("link=");
  expect(await stored(page)).toMatchObject({ user: { via: "link" }, labs: { email: OPERATOR.email } });
  await signOut(page).click();
  await page.goto(link);
  await expect(page.getByRole("alert")).toContainText("has been used");
});

test("of many who open a link at once, one gets in, and the link itself is no session", async ({ request }) => {
  const link = (await makeLink()).split("#link=")[1];
  const asSession = await request.get("/console/api/session", { headers: { Authorization: `Bearer ${link}` } });
  expect(asSession.status()).toBe(401);
  const open = () => request.post("/console/api/sign-in/link", { data: { link } });
  const answers = await Promise.all([open(), open(), open(), open()]);
  expect(answers.map((answer) => answer.status()).sort()).toEqual([200, 401, 401, 401]);
});

test("a session ends with its token and at its expiry, and so does a log that it follows", async ({ callAs }) => {
  await apply([{ apiVersion: "v1", kind: "ServiceAccount", metadata: { namespace: "default", name: "leaver" } }]);
  const byToken = await callAs(await sessionByToken(await tokenOf("default", "leaver")));
  const user = `expiring-${Date.now()}`;
  const session = await sessionByLink(`--as=${user}`, "--as-group=genomics");
  const byLink = await callAs(session);
  const headers = { Authorization: `Bearer ${session.token}` };
  const log = await fetch(`${stage().origin}/console/api/jobs/genomics/align/log?follow=true`, { headers });
  await kubectl("delete serviceaccount leaver -n default");
  const path = `jsonpath={.items[?(@.spec.user.username=="${user}")].metadata.name}`;
  const names = await kubectl(`get consolesessions -n ${SYSTEM} -o ${path}`);
  await kubectl(
    `patch consolesession ${names} -n ${SYSTEM} --type merge -p {"spec":{"expires":"2020-01-01T00:00:00Z"}}`,
  );
  for (const call of [byToken, byLink]) await expect.poll(async () => (await call("session")).status()).toBe(401);
  expect(await log.text()).toContain("step 1");
});

test("signing in again and again leaves a user 32 sessions", async () => {
  await apply([{ apiVersion: "v1", kind: "ServiceAccount", metadata: { namespace: "default", name: "restless" } }]);
  const token = await tokenOf("default", "restless");
  await Promise.all(Array.from({ length: 34 }, () => sessionByToken(token)));
  await sessionByToken(token);
  expect((await kubectl(`get consolesessions -n ${SYSTEM}`)).match(/:restless /g)).toHaveLength(32);
});

test("the console is not served where a machine's pages are", async ({ request }) => {
  const asShell = await request.get("/console/", { headers: { Host: new URL(stage().shellOrigin).host } });
  expect(asShell.status()).toBe(421);
  const onePort = [
    "--components=console,labs",
    "--labs-parts=api,shell",
    "--http-listen=:8002",
    "--shell-listen=:8002",
  ];
  await expect(startServer("roadstead", onePort)).rejects.toThrow("could read the console's credentials");
});

test("a page on the shell server's origin finds no credential, and cannot frame or call the console", async ({
  page,
  signIn,
}) => {
  const { origin, shellOrigin } = stage();
  const { token } = await signIn("genomics");
  const policy = (await page.request.get("/console/")).headers()["content-security-policy"];
  expect(policy).toContain("frame-ancestors 'none'");

  await page.goto(`${shellOrigin}/shell/healthz`);
  expect(await page.evaluate(() => [localStorage.length, document.cookie])).toEqual([0, ""]);
  // Even with the token, the browser withholds the answer.
  const call = ([url, token]: readonly [string, string]) =>
    fetch(url, { headers: { Authorization: `Bearer ${token}` } }).then((it) => it.status, String);
  expect(await page.evaluate(call, [`${origin}/console/api/session`, token] as const)).toContain("Failed to fetch");
});
