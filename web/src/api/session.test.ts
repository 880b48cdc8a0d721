// @vitest-environment jsdom

import { afterEach, expect, test, vi } from "vitest";

const labs = { email: "ada@example.org", token: "of-labs" };
const [PAST, FUTURE] = ["2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"];
const user = (via: string, expires: string) => ({ username: "ada", groups: [], via, expires });

/** As a page that opens with this in its storage. */
function open(stored: object) {
  localStorage.setItem("roadstead.session", JSON.stringify(stored));
  vi.resetModules();
  return import("./session");
}

afterEach(() => void vi.restoreAllMocks());

test("a labs account outlasts a sign-in with a token, and that token's end", async () => {
  const { currentSession, sendAsUser, signInWithToken } = await open({ labs });
  const answer = { user: user("token", FUTURE), token: "secret" };
  vi.spyOn(globalThis, "fetch")
    .mockResolvedValueOnce(Response.json(answer))
    .mockResolvedValueOnce(Response.json({ message: "Sign in again." }, { status: 401 }));
  await signInWithToken("pasted");
  expect(currentSession()).toEqual({ ...answer, labs });
  await expect(sendAsUser("jobs", {})).rejects.toThrow("Sign in again.");
  expect(currentSession()).toEqual({ labs });
});

test.each([
  ["token", { labs }],
  ["oidc", undefined],
  ["link", undefined],
])("an expired session by %s leaves %j", async (via, left) => {
  const { currentSession } = await open({ user: user(via, PAST), token: "secret", labs });
  expect(currentSession()).toEqual(left);
});
