import { readFile } from "node:fs/promises";

import { apply, at, expect, kubectl, sessionByLink, stage, test } from "./stage";

/** What only `vision`, `hobbyfarm` and `default` have. */
const FOREIGN = /\bvision\b|"train"|"deadline"|refresh-data|disk-full|hobbyfarm|shell-101|kernel-upgrade/;

const LISTS = ["namespaces", "jobs", "calendar", "queues", "schedules", "bastions", "usage?by=group,user"];

test("a user of one namespace sees nothing of another", async ({ page, signIn }) => {
  await signIn("genomics");
  for (const [path, own] of [
    ["jobs", "assemble"],
    ["calendar", "sequencing"],
    ["schedules", "nightly-qc"],
    ["jobs/vision/train", "may not"],
  ] as const) {
    await page.goto(`/console/${path}`);
    await expect(page.getByRole("main")).toContainText(own);
    if (own !== "may not") await expect(page.locator("body")).not.toContainText(/vision|train|deadline|refresh-data/);
  }
});

test("no answer to them names another namespace's objects, though an operator's does", async ({ callAs }) => {
  const [member, operator] = await Promise.all([callAs("genomics"), callAs("operator")]);
  for (const path of LISTS) {
    // The operator asks first, so that any copy which the server shares is there to be mistaken for theirs.
    await expect.poll(async () => (await operator(path)).text(), { message: path }).toMatch(FOREIGN);
    const answer = await member(path);
    await expect(answer).toBeOK();
    expect(await answer.text(), path).not.toMatch(FOREIGN);
  }
  expect(await (await member("namespaces")).json()).toEqual({ all: false, names: ["genomics"] });
  for (const path of ["jobs", "calendar", "queues", "schedules", "bastions"]) {
    expect(await (await member(`${path}?namespace=vision`)).text(), path).not.toMatch(FOREIGN);
  }
});

test("they can neither read nor change what is in another", async ({ callAs }) => {
  const call = await callAs("genomics");
  const podSets = [{ count: 1, requests: { cpu: "1" } }];
  const booking = { namespace: "vision", name: "theirs", start: at(9, 1), end: at(9, 2), podSets };
  const asOperator = `onBehalfOf=${encodeURIComponent('{"username":"a","groups":["system:masters"]}')}`;
  for (const [method, path, body] of [
    ["GET", "jobs/vision/train"],
    ["GET", `jobs/vision/train?${asOperator}`],
    ["GET", "jobs/vision/train/log"],
    ["GET", "jobs?namespace=vision&sweep=any"],
    ["GET", "usage?namespace=vision"],
    ["DELETE", "jobs/vision/train?kind=Job"],
    ["DELETE", "jobs/vision/train?kind=Job&uid=any"],
    ["POST", "sweeps/vision/any/retry"],
    ["POST", "reservations", booking],
    ["POST", "reservations?dryRun=true", booking],
    ["DELETE", "reservations/vision/deadline"],
    ["POST", "schedules/vision/refresh-data/run"],
    ["DELETE", "bastions/vision/disk-full"],
    ["DELETE", "bastion-connections/vision/any"],
  ] as const) {
    expect((await call(path, method, body)).status(), `${method} ${path}`).toBe(403);
  }
  // Nor may they ask the live API in another's name themselves.
  const direct = `get --raw /apis/live.roadstead.dev/v1alpha1/queuedjobs?${asOperator} --as someone`;
  await expect(kubectl(direct)).rejects.toThrow("may not act-for");
});

test("the console lends nobody its rights: a run needs those of the schedule's work", async ({ callAs }) => {
  const metadata = { namespace: "genomics", name: "schedules-only" };
  const rules = [{ apiGroups: ["roadstead.dev"], resources: ["schedules"], verbs: ["list", "patch"] }];
  const [apiGroup, apiVersion] = ["rbac.authorization.k8s.io", "rbac.authorization.k8s.io/v1"];
  const binding = {
    roleRef: { apiGroup, kind: "Role", name: metadata.name },
    subjects: [{ kind: "User", name: "planner" }],
  };
  await apply([
    { apiVersion, kind: "Role", metadata, rules },
    { apiVersion, kind: "RoleBinding", metadata, ...binding },
  ]);
  const call = await callAs(await sessionByLink("--as=planner"));
  await expect
    .poll(async () => (await call("schedules")).json() as Promise<unknown>)
    .toContainEqual(expect.objectContaining({ name: "nightly-qc", runs: [] }));
  expect(await (await call("jobs")).json()).toMatchObject({ total: 0, queues: [] });
  const refusal = await call("schedules/genomics/nightly-qc/run", "POST");
  expect(await refusal.text()).toContain("user `planner` may not create jobs");
});

test("a right to sweeps alone shows their namespace, and offers to cancel nothing else", async ({ callAs }) => {
  const metadata = { namespace: "genomics", name: "sweeps-only" };
  const rules = [{ apiGroups: ["roadstead.dev"], resources: ["sweeps"], verbs: ["list", "delete"] }];
  const [apiGroup, apiVersion] = ["rbac.authorization.k8s.io", "rbac.authorization.k8s.io/v1"];
  const roleRef = { apiGroup, kind: "Role", name: metadata.name };
  await apply([
    { apiVersion, kind: "Role", metadata, rules },
    { apiVersion, kind: "RoleBinding", metadata, roleRef, subjects: [{ kind: "User", name: "sweeper" }] },
  ]);
  const call = await callAs(await sessionByLink("--as=sweeper"));
  const answer = async (path: string) => (await call(path)).json() as Promise<unknown>;
  await expect.poll(() => answer("namespaces")).toEqual({ all: false, names: ["genomics"] });
  for (const path of ["rights", "rights?namespace=genomics"]) {
    await expect.poll(() => answer(path)).toMatchObject({ cancel: ["Sweep"], editSweeps: false, createJobs: false });
  }
  expect(await answer("rights?namespace=vision")).toMatchObject({ cancel: [] });
});

test("nothing is answered without a session, and no secret reaches the log", async ({ request, callAs }) => {
  for (const path of [...LISTS, "clusters", "quotas", "rights", "session", "jobs/genomics/align/log"]) {
    const headers = { Authorization: `Bearer ${"A".repeat(43)}` };
    expect((await request.get(`/console/api/${path}`)).status(), path).toBe(401);
    expect((await request.get(`/console/api/${path}`, { headers })).status(), path).toBe(401);
  }
  const session = await sessionByLink("--as=logged");
  await (
    await callAs(session)
  )("session", "DELETE");
  const log = await readFile(stage().logFile, "utf8");
  expect(log).toContain('user="logged"');
  for (const secret of [session.token, "eyJ", "a secret"]) expect(log).not.toContain(secret);
});
