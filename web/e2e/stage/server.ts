// `roadstead run`, under one of the accounts that `roadstead rbac` prints, so that a missing right fails a test.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, open, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { BINARY, kubectl, SYSTEM, tokenOf, until } from "./commands";

const LISTENERS = ["HEALTH", "METRICS", "WEBHOOK", "KUBELET", "SSH", "HTTP", "SHELL"];

export interface Server {
  /** The address of a listener, as `HOST:PORT`. */
  address: (listener: "http" | "shell") => Promise<string>;
  /** The file that it logs to. */
  logFile: string;
  stop: () => Promise<void>;
}

/** Starts a process on free ports, and waits until it is ready. */
export async function startServer(account: string, flags: string[]): Promise<Server> {
  const folder = await mkdtemp(join(tmpdir(), "roadstead-web-"));
  const [kubeconfig, logFile] = [join(folder, "kubeconfig"), join(folder, "log")];
  await writeFile(kubeconfig, await kubeconfigOf(account));

  const log = await open(logFile, "w");
  const ports = Object.fromEntries(LISTENERS.map((name) => [`ROADSTEAD_${name}_LISTEN`, "127.0.0.1:0"]));
  // setpriv has the kernel end it with this process, however that ends.
  const child = spawn("setpriv", ["--pdeathsig", "KILL", BINARY, "run", "-n", SYSTEM, ...flags], {
    env: { ...process.env, ...ports, KUBECONFIG: kubeconfig },
    stdio: ["ignore", log.fd, log.fd],
  });
  const ended = once(child, "exit");
  await log.close();

  const address = async (listener: string) => {
    const found = new RegExp(`listener="${listener}" address=(\\S+)`).exec(await readFile(logFile, "utf8"))?.[1];
    if (!found) throw new Error(`it has no ${listener} listener`);
    return found;
  };
  const stop = async () => {
    child.kill("SIGKILL");
    await ended;
    await rm(folder, { recursive: true });
  };
  const isReady = async () => (await fetch(`http://${await address("health")}/readyz`)).ok;
  await until("it is ready", async () => child.exitCode !== null || isReady()).catch(() => child.kill("SIGKILL"));
  if (child.killed || child.exitCode !== null) {
    const text = await readFile(logFile, "utf8");
    await stop();
    throw new Error(`\`roadstead run ${flags.join(" ")}\` did not start:\n${text}`);
  }
  return { address, logFile, stop };
}

async function kubeconfigOf(account: string): Promise<string> {
  const [own, token] = await Promise.all([kubectl("config view --raw --minify -o json"), tokenOf(SYSTEM, account)]);
  const kubeconfig = JSON.parse(own) as { users: { user: object }[] };
  for (const entry of kubeconfig.users) entry.user = { token };
  return JSON.stringify(kubeconfig);
}
