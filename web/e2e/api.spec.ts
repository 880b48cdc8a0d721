// The console's API without a browser: its writes, and what it makes of bad input.

import { readFile } from "node:fs/promises";

import type * as Api from "../src/api/console-types";
import { apply, at, type Caller, expect, job, kubectl, MARKUP, stage, test, until } from "./stage";

const MEMBER = "system:serviceaccount:vision:member";

async function json<T>(answer: ReturnType<Caller>): Promise<T> {
  await expect(await answer).toBeOK();
  return (await (await answer).json()) as T;
}

test("a job is listed, read and cancelled, but not under an earlier job's UID", async ({ callAs }) => {
  const call = await callAs("vision");
  await apply([job("vision", "api-doomed", "echo begun; sleep 600", { cpu: "100m" }, 1)]);
  const listed = async () => (await json<Api.JobPage>(call("jobs?search=api-doomed&state=Running"))).items[0];
  const { metadata } = await until("it runs", listed);
  await expect.poll(async () => (await call("jobs/vision/api-doomed/log?tailLines=1")).text()).toBe("begun\n");

  await expect(await call("jobs/vision/api-doomed?kind=Job&uid=earlier", "DELETE")).toBeOK();
  expect(await json<Api.Job>(call("jobs/vision/api-doomed"))).toMatchObject({ metadata, state: "Running" });
  await expect(await call("jobs/vision/api-doomed?kind=Job", "DELETE")).toBeOK();
  await expect.poll(async () => (await call("jobs/vision/api-doomed")).status()).toBe(404);
  expect(await readFile(stage().logFile, "utf8")).toContain(
    `user="${MEMBER}" action="delete jobs.batch \`api-doomed\``,
  );
});

test("a booking is tried, made in the person's name and cancelled; a refused one leaves nothing", async ({
  callAs,
}) => {
  const call = await callAs("vision");
  const booking = (name: string, cpu: string): Api.Booking => {
    const podSets = [{ count: 1, requests: { cpu } }];
    return { namespace: "vision", name, start: at(20, 1), end: at(20, 2), cluster: "hub", podSets };
  };
  const fits = { fits: true, cluster: "hub" };
  expect(await json(call("reservations?dryRun=true", "POST", booking("", "1")))).toEqual(fits);
  expect(await json(call("reservations", "POST", booking("api-small", "1")))).toEqual(fits);
  expect((await call("reservations", "POST", booking("api-small", "1"))).status()).toBe(409);
  const refused = await json<Api.Fit>(call("reservations", "POST", booking("api-huge", "900")));
  expect([refused.fits, refused.message]).toEqual([false, expect.stringContaining("cpu")]);
  expect(await kubectl("get reservations -n vision -o name")).not.toContain("api-huge");

  const calendar = await json<Api.Calendar>(call(`calendar?until=${at(21, 0)}`));
  const made = calendar.reservations.find(({ name }) => name === "api-small");
  expect(made).toMatchObject({ author: MEMBER, phase: "Confirmed", purpose: "Work", start: at(20, 1) });
  expect(calendar.clusters.flatMap((it) => it.windows ?? []).map(({ uid }) => uid)).toContain(made?.uid);
  await expect(await call(`reservations/vision/api-small?uid=${made?.uid}`, "DELETE")).toBeOK();
  await kubectl("wait --for delete reservation/api-small -n vision --timeout 100s");
});

test("a schedule runs when asked, and keeps no trace of who asked through whom", async ({ callAs }) => {
  const call = await callAs("vision");
  const runs = async () =>
    (await json<Api.Schedule[]>(call("schedules"))).find((it) => it.name === "refresh-data")?.runs;
  const before = (await runs())?.[0]?.name;
  await expect(await call("schedules/vision/refresh-data/run", "POST")).toBeOK();
  await expect.poll(async () => (await runs())?.[0]?.name).not.toBe(before);
  expect((await runs())?.[0]).toMatchObject({ requested: true });
  expect(await kubectl("get schedule refresh-data -n vision -o json")).not.toContain("on-behalf-of");
});

test("one task of a sweep is cancelled, and those that failed run again", async ({ callAs }) => {
  const call = await callAs("vision");
  const name = `api-sweep-${Date.now()}`;
  const script = '[ "$ROADSTEAD_TASK_INDEX" = 2 ] && sleep 600; exit 3';
  const { spec } = job("vision", name, script, { cpu: "100m" }, 1) as { spec: object };
  const sweep = { indexes: "1-2", jobTemplate: { spec: { ...spec, backoffLimit: 0 } } };
  const metadata = { namespace: "vision", name };
  await apply([{ apiVersion: "roadstead.dev/v1alpha1", kind: "Sweep", metadata, spec: sweep }]);
  const failed = (count: number) =>
    kubectl(`wait sweep/${name} -n vision --for jsonpath={.status.failed}=${count} --timeout 100s`);
  await failed(1);
  await expect.poll(async () => (await json<Api.JobPage>(call(`jobs?namespace=vision&sweep=${name}`))).total).toBe(2);

  expect((await call(`jobs/vision/${name}?kind=Sweep&task=9`, "DELETE")).status()).toBe(404);
  await expect(await call(`jobs/vision/${name}?kind=Sweep&task=2`, "DELETE")).toBeOK();
  await failed(2);
  await expect(await call(`sweeps/vision/${name}/retry`, "POST")).toBeOK();
  const edited = JSON.parse(await kubectl(`get sweep ${name} -n vision -o json`)) as object;
  expect(edited).toMatchObject({ spec: { cancelled: "2", reruns: 1 } });
  await expect(await call(`jobs/vision/${name}?kind=Sweep`, "DELETE")).toBeOK();
  await kubectl(`wait --for delete sweep/${name} -n vision --timeout 100s`);
});

test("an operator sees classes, maintenance and Bastions for what they are", async ({ callAs }) => {
  const call = await callAs("operator");
  const reservations = async () => (await json<Api.Calendar>(call("calendar"))).reservations;
  await expect.poll(reservations).toContainEqual(expect.objectContaining({ purpose: "Class", owner: "shell-101" }));
  expect(await reservations()).toContainEqual(expect.objectContaining({ purpose: "Maintenance", cluster: "hub" }));
  const bastion = { name: "disk-full", cluster: "hub", reason: `A full disk ${MARKUP}`, sources: ["192.0.2.7/32"] };
  expect(await json(call("bastions"))).toContainEqual(expect.objectContaining(bastion));
  const { cancel, ...others } = await json<Api.Rights>(call("rights"));
  expect(cancel).toEqual(["Job", "AppWrapper", "Sweep"]);
  expect(Object.values(others)).toEqual(Array(11).fill(true));
});

test("bad input is refused with its cause", async ({ callAs }) => {
  const call = await callAs("vision");
  const booking = { namespace: "vision", name: "bad", start: at(9, 1), end: at(9, 2), podSets: [] };
  for (const [status, cause, path, method, body] of [
    [400, "Asleep", "jobs?state=Asleep"],
    [400, "at most 500", "jobs?limit=501"],
    [400, "not a valid name", "jobs/vision/a%2F..%2Fb"],
    [400, "until", "calendar?until=soon"],
    [400, "colour", "usage?by=colour"],
    [404, "no queued job", "jobs/vision/absent"],
    [404, "no such path", "absent"],
    [400, "after the start", "reservations", "POST", { ...booking, end: at(8, 0) }],
    [422, "podSets", "reservations", "POST", booking],
    [422, "maintenance", "reservations", "POST", { ...booking, maintenance: { nodes: ["hub-node-1"] } }],
    [413, "length limit", "sign-in/token", "POST", { token: "x".repeat(70_000) }],
  ] as const) {
    const answer = await call(path, method, body);
    expect([answer.status(), await answer.json()], path).toEqual([
      status,
      { message: expect.stringContaining(cause) as unknown },
    ]);
  }
});
