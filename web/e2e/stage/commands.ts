// `roadstead` and stock kubectl, as the sandbox's administrator.

import { execFile } from "node:child_process";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const REPOSITORY = resolve(import.meta.dirname, "../../..");
export const BINARY = process.env.ROADSTEAD ?? resolve(REPOSITORY, "target/debug/roadstead");
/** Roadstead's own namespace. */
export const SYSTEM = "roadstead-system";

const KUBECTL = process.env.KUBECTL ?? "kubectl";
const PATIENCE = 120_000;

/** Words, or one line that spaces part into words. */
type Arguments = string | string[];

/** Returns the command's output, and throws if it fails. It runs in the repository's root. */
export const roadstead = (words: Arguments, input = ""): Promise<string> => run(BINARY, words, input);

/** Likewise. */
export const kubectl = (words: Arguments, input = ""): Promise<string> => run(KUBECTL, words, input);

/** Applies manifests, given as YAML or as objects. */
export async function apply(manifests: string | object[]): Promise<void> {
  const list = { apiVersion: "v1", kind: "List", items: manifests };
  const text = typeof manifests === "string" ? manifests : JSON.stringify(list);
  await kubectl("apply --server-side --force-conflicts -f -", text);
}

/** A bearer token of a ServiceAccount. */
export async function tokenOf(namespace: string, account: string): Promise<string> {
  return (await kubectl(`create token ${account} -n ${namespace} --duration 24h`)).trim();
}

/** Tries `attempt` until it neither throws nor gives something false, and returns what it gave. */
export async function until<T>(what: string, attempt: () => Promise<T | false | undefined>): Promise<T> {
  let cause: unknown;
  for (const deadline = Date.now() + PATIENCE; Date.now() < deadline;) {
    try {
      const outcome = await attempt();
      if (outcome) return outcome;
    } catch (error) {
      cause = error;
    }
    await sleep(150);
  }
  throw new Error(`gave up waiting until ${what}`, { cause });
}

function run(program: string, words: Arguments, input: string): Promise<string> {
  const list = typeof words === "string" ? words.split(" ") : words;
  return new Promise((done, fail) => {
    const options = { cwd: REPOSITORY, maxBuffer: 1 << 26, timeout: PATIENCE };
    const child = execFile(program, list, options, (error, stdout) => {
      if (error) fail(new Error(error.message));
      else done(stdout);
    });
    // A command that needs no input may have ended already.
    child.stdin?.on("error", () => undefined).end(input);
  });
}
