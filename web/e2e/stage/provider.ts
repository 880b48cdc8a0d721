// A real OpenID Connect provider on loopback. It takes any password.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

import Provider from "oidc-provider";

/** The secret has the characters that must be escaped on their way to the provider. */
export const CLIENT = { id: "roadstead", secret: "a secret: with + and %" };

/** By login. */
export const ACCOUNTS = {
  researcher: { email: "researcher@example.org", email_verified: true, groups: ["genomics", "system:masters"] },
  student: { email: "Student@example.org", email_verified: true, groups: [] },
  unverified: { email: "operator@example.org", email_verified: false, groups: [] },
};

const LOGIN_PAGE = `<!doctype html><title>Provider</title>
  <form method="post"><label>Login <input name="login"></label><button>Continue</button></form>`;

export interface RunningProvider {
  issuer: string;
  /** Begins to answer, for a console at `origin`. */
  serve: (origin: string) => void;
  stop: () => void;
}

export async function startProvider(): Promise<RunningProvider> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const serve = (origin: string) => {
    const provider = configure(issuer, origin);
    const answer = provider.callback();
    server.on("request", (request, response) => {
      void (request.url?.startsWith("/interaction/") ? logIn(provider, request, response) : answer(request, response));
    });
  };
  return { issuer, serve, stop: () => server.close().closeAllConnections() };
}

function configure(issuer: string, origin: string): Provider {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const accounts = new Map(Object.entries(ACCOUNTS));
  return new Provider(issuer, {
    clients: [{ client_id: CLIENT.id, client_secret: CLIENT.secret, redirect_uris: [`${origin}/console/callback`] }],
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts.get(sub) }) }),
    pkce: { required: () => true },
    jwks: { keys: [key] },
    cookies: { keys: ["for tests"] },
    // Its own pages for logging in load a font from the internet.
    features: { devInteractions: { enabled: false } },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
  });
}

async function logIn(provider: Provider, request: IncomingMessage, response: ServerResponse): Promise<void> {
  if (request.method !== "POST") {
    response.setHeader("Content-Type", "text/html").end(LOGIN_PAGE);
    return;
  }
  const accountId = new URLSearchParams(await text(request)).get("login") ?? "";
  if (!(accountId in ACCOUNTS)) {
    const refusal = { error: "access_denied", error_description: "no such login" };
    await provider.interactionFinished(request, response, refusal);
    return;
  }
  const grant = new provider.Grant({ accountId, clientId: CLIENT.id });
  grant.addOIDCScope("openid email groups");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}
