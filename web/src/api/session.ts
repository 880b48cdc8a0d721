// Who is signed in. The credentials are in `localStorage`, which only this origin can read, and all tabs share them.

import { type Call, ConsoleError, json, reach, send } from "./http";

const SESSION_KEY = "roadstead.session";
const FLOW_KEY = "roadstead.oidc";
const HOME = "/console/";
const CALLBACK = "/console/callback";

/** What anybody may know of this installation. */
export interface Config {
  version: string;
  /** Present if there is an OpenID Connect provider. `name` is for the button: "Sign in with NAME". */
  oidc?: { name: string };
  /** Present if labs is on. `api` is what the labs API's paths follow: empty for this origin. */
  labs?: { api: string };
}

/** A person has either part, or both. */
export interface Session {
  /** Who they are to Kubernetes. Every call in `console.ts` needs it. */
  user?: { username: string; groups: string[]; via: "token" | "oidc" | "link"; expires: string };
  /** Their labs account. `token` is for the labs API and the shell server. */
  labs?: { email: string; token: string };
  /** Why somebody who came by OpenID Connect has no labs account, as a sentence. */
  labsNotice?: string;
}

interface Stored extends Session {
  token?: string;
}

/** How the page was opened. */
export interface Start {
  config: Config;
  /** Why the link, or the provider's answer, that the page was opened with signed nobody in. */
  failure?: string;
}

const listeners = new Set<() => void>();
let config: Config | undefined;
let stored = read();

/** The same object until it changes. */
export function currentSession(): Session | undefined {
  return stored;
}

/** Calls `listener` after a sign-in, a sign-out or an expiry, in any tab. Returns the way to stop. */
export function onSessionChange(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/**
 * Call once, before routing. It redeems a one-time link or the provider's answer, takes those out of the address, and
 * checks the stored session.
 */
export async function start(): Promise<Start> {
  addEventListener("storage", (event) => {
    if (event.key === SESSION_KEY || event.key === null) announce(read());
  });
  // Pasting a link into a tab that is already here changes only the fragment.
  addEventListener("hashchange", () => {
    if (linkInAddress()) location.reload();
  });
  const arrival = arrive().then(
    () => ({}),
    (error: unknown) => ({ failure: error instanceof Error ? error.message : String(error) }),
  );
  config = await json<Config>(send("config", {}));
  return { config, ...(await arrival) };
}

/** Signs in with a bearer token that the hub accepts. A labs account that came by password stays. */
export async function signInWithToken(token: string): Promise<void> {
  const answer = await json<Stored>(send("sign-in/token", { method: "POST", body: { token } }));
  store({ ...withoutUser(stored), ...answer });
}

/** Signs in to a labs account. A Kubernetes user who is signed in stays so. */
export async function signInWithPassword(email: string, password: string): Promise<void> {
  const request = { method: "POST", body: new URLSearchParams({ email, password }) };
  try {
    const answer = await json<{ message: string }>(reach(`${config?.labs?.api ?? ""}/auth/authenticate`, request));
    const next = { ...stored, labs: { email, token: answer.message } };
    delete next.labsNotice;
    store(next);
  } catch (error) {
    throw isUnauthorized(error) ? new ConsoleError(401, "The email or the password is wrong.") : error;
  }
}

/** Leaves for the provider. The person comes back to `returnTo`, a path under `/console/`. */
export async function signInWithProvider(returnTo = location.pathname + location.search): Promise<void> {
  const { url, flow } = await json<{ url: string; flow: string }>(send("sign-in/oidc/start", { method: "POST" }));
  sessionStorage.setItem(FLOW_KEY, JSON.stringify({ flow, returnTo }));
  location.assign(url);
}

/** Ends the session on every replica. If that fails it throws, and this browser is signed out all the same. */
export async function signOut(): Promise<void> {
  const token = stored?.token;
  store(undefined);
  if (!token) return;
  try {
    await send("session", { method: "DELETE", token });
  } catch (error) {
    if (!isUnauthorized(error)) throw error;
  }
}

/** Drops the labs account, for when the labs API no longer takes its token. */
export function forgetLabsAccount(): void {
  const next = { ...stored };
  delete next.labs;
  store(next);
}

/** Sends a call as the Kubernetes user. If their session has ended, they are signed out. */
export async function sendAsUser(path: string, call: Call): Promise<Response> {
  const token = stored?.token;
  try {
    return await send(path, { ...call, token });
  } catch (error) {
    if (isUnauthorized(error) && token && token === stored?.token) store(withoutUser(stored));
    throw error;
  }
}

async function arrive(): Promise<void> {
  const link = linkInAddress();
  if (link) {
    history.replaceState(null, "", location.pathname + location.search);
    await signIn("link", { link });
  } else if (location.pathname === CALLBACK) {
    await returnFromProvider();
  } else {
    await check();
  }
}

function linkInAddress(): string | null {
  return new URLSearchParams(location.hash.slice(1)).get("link");
}

async function returnFromProvider(): Promise<void> {
  const answer = new URLSearchParams(location.search);
  const begun = JSON.parse(sessionStorage.getItem(FLOW_KEY) ?? "null") as { flow: string; returnTo: string } | null;
  sessionStorage.removeItem(FLOW_KEY);
  history.replaceState(null, "", begun?.returnTo.startsWith(HOME) ? begun.returnTo : HOME);
  if (!begun) throw new ConsoleError(400, "This sign-in was not begun in this tab. Sign in again.");
  const refusal = answer.get("error_description") ?? answer.get("error");
  if (refusal) throw new ConsoleError(401, `The provider did not sign you in: ${refusal}`);
  await signIn("oidc", { flow: begun.flow, code: answer.get("code") ?? "", state: answer.get("state") ?? "" });
}

/** A roster may have been imported since the sign-in. A server that cannot be reached signs nobody out. */
async function check(): Promise<void> {
  if (!stored?.token || stored.labs) return;
  const token = stored.token;
  const session = await json<Session>(sendAsUser("session", {})).catch(() => undefined);
  if (session) store({ ...session, token });
}

async function signIn(way: string, body: object): Promise<void> {
  store(await json<Stored>(send(`sign-in/${way}`, { method: "POST", body })));
}

/** What outlasts the Kubernetes user. A link or a provider brings its own labs account, which ends with it. */
function withoutUser(session: Stored | undefined): Stored | undefined {
  const isApart = !session?.user || session.user.via === "token";
  return isApart && session?.labs ? { labs: session.labs } : undefined;
}

function isUnauthorized(error: unknown): boolean {
  return error instanceof ConsoleError && error.status === 401;
}

function read(): Stored | undefined {
  try {
    const found = JSON.parse(localStorage.getItem(SESSION_KEY) ?? "null") as Stored | null;
    const hasEnded = found?.user && Date.parse(found.user.expires) <= Date.now();
    return hasEnded ? withoutUser(found) : (found ?? undefined);
  } catch {
    return undefined;
  }
}

function store(next: Stored | undefined): void {
  const kept = next?.user || next?.labs ? next : undefined;
  try {
    if (kept) localStorage.setItem(SESSION_KEY, JSON.stringify(kept));
    else localStorage.removeItem(SESSION_KEY);
  } catch {
    // With storage turned off, the session lasts as long as the page.
  }
  announce(kept);
}

function announce(next: Stored | undefined): void {
  stored = next;
  for (const listener of listeners) listener();
}
