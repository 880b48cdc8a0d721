// Installs Roadstead on the sandbox as it is run in production: the controllers, the shell server and the console are
// three processes. Where controllers run already, the fleet is taken to be seeded, and only the last two are started.
//
// With STAY=1 it runs no spec, and stays up until Ctrl-C, so that later runs begin at once.

import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

import { apply, kubectl, REPOSITORY, roadstead, SYSTEM, tokenOf, until } from "./commands";
import { CLIENT, startProvider } from "./provider";
import { seed } from "./seed";
import { type Server, startServer } from "./server";

/** What the specs are told, as JSON in the variable `STAGE`. */
export interface Stage {
  origin: string;
  shellOrigin: string;
  /** The flag that names the pages, for a spec that starts a console of its own. */
  pagesFlag: string;
  /** The file that the console logs to. */
  logFile: string;
  /** The Kubernetes token of each team's ServiceAccount. */
  tokens: { genomics: string; vision: string };
}

type Undo = () => unknown;

export default async function setUp(): Promise<() => Promise<void>> {
  const undos: Undo[] = [];
  const tearDown = async () => {
    for (const undo of undos.reverse()) await undo();
  };
  const start = async (account: string, flags: string[]) => {
    const server = await startServer(account, flags);
    undos.push(server.stop);
    return server;
  };
  try {
    // `roadstead sandbox` has set KUBECONFIG, and no other cluster is to be filled with these objects.
    await kubectl("get node hub-node-1 --context hub");
    if (!(await hasControllers())) {
      await install();
      // The labs API is there only to make the key that the shell server waits for.
      const parts = ["--components=queue,schedules,bastion,labs", "--labs-parts=controllers,api"];
      // A busy machine would cost it the Lease, or a member.
      await start("roadstead", [...parts, "--leader-elect=false", "--member-timeout=2m"]);
      await addMembers();
      await seed();
    }
    process.env.STAGE = JSON.stringify(await startFront(start, undos));
    if (process.env.STAY) {
      console.log("The stage is set. Ctrl-C ends it.");
      await once(process, "SIGINT");
    }
  } catch (error) {
    await tearDown();
    throw error;
  }
  return tearDown;
}

function hasControllers(): Promise<boolean> {
  return kubectl("get --raw /apis/live.roadstead.dev/v1alpha1/clusters").then(Boolean, () => false);
}

async function install(): Promise<void> {
  await Promise.all(["crds", `rbac -n ${SYSTEM}`].map(async (command) => apply(await roadstead(command))));
  await until("the hub serves the new kinds", async () => !!(await kubectl("get consolesessions -o json")));
}

async function addMembers(): Promise<void> {
  const members = (await kubectl("config get-contexts -o name")).match(/^member-\d+$/gm) ?? [];
  await Promise.all(members.map((name) => roadstead(`cluster add ${name} --member-context ${name} -n ${SYSTEM}`)));
  await kubectl("wait memberclusters --all --for condition=Ready --timeout 100s");
}

async function startFront(start: (account: string, flags: string[]) => Promise<Server>, undos: Undo[]): Promise<Stage> {
  const [provider, folder] = await Promise.all([startProvider(), mkdtemp(join(tmpdir(), "roadstead-web-"))]);
  undos.push(provider.stop, () => rm(folder, { recursive: true }));
  await writeFile(join(folder, "secret"), `${CLIENT.secret}\n`);

  const shell = await (
    await start("roadstead-labs-shell", ["--components=labs", "--labs-parts=shell"])
  ).address("shell");
  const pagesFlag = `--console-pages=${resolve(process.env.PAGES ?? join(REPOSITORY, "web/dist"))}`;
  const web = await start("roadstead-console", [
    "--components=console,labs",
    "--labs-parts=api",
    `--shell-advertise=${shell}`,
    pagesFlag,
    `--oidc-issuer-url=${provider.issuer}`,
    `--oidc-client-id=${CLIENT.id}`,
    `--oidc-client-secret-file=${join(folder, "secret")}`,
    "--oidc-name=Campus",
    "--oidc-scopes=email,groups",
  ]);
  const origin = `http://${await web.address("http")}`;
  provider.serve(origin);
  const [genomics, vision] = await Promise.all([tokenOf("genomics", "member"), tokenOf("vision", "member")]);
  return { origin, shellOrigin: `http://${shell}`, pagesFlag, logFile: web.logFile, tokens: { genomics, vision } };
}
