// Calls to the console's own API. No cookie is ever sent or set: cookies ignore ports, so a lab machine's pages on the
// same host could ride them.

const ROOT = "/console/api/";

/** A call that failed. The message is a sentence, fit to show. */
export class ConsoleError extends Error {
  /** The HTTP status, or 0 if no answer came. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.name = "ConsoleError";
    this.status = status;
  }
}

export interface Call {
  method?: "GET" | "POST" | "DELETE";
  /** Values that are absent or empty are left out. */
  query?: object;
  body?: object;
  token?: string | undefined;
  signal?: AbortSignal | undefined;
}

/** Sends a call, and throws a {@link ConsoleError} unless it succeeds. */
export async function send(path: string, { method = "GET", query = {}, body, token, signal }: Call): Promise<Response> {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query) as [string, string | number | boolean | string[] | undefined][]) {
    if (value !== undefined && String(value) !== "") search.set(name, String(value));
  }
  const headers = new Headers();
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (body) headers.set("Content-Type", "application/json");
  return reach(ROOT + path + (search.size > 0 ? `?${search.toString()}` : ""), {
    method,
    headers,
    body: body ? JSON.stringify(body) : null,
    signal: signal ?? null,
  });
}

/** Like `fetch`, for a server that explains a refusal in the field `message`. */
export async function reach(url: string, init: RequestInit): Promise<Response> {
  let response: Response;
  try {
    response = await fetch(url, { ...init, credentials: "omit" });
  } catch (error) {
    throw init.signal?.aborted ? error : new ConsoleError(0, "The server cannot be reached.");
  }
  if (response.ok) return response;
  const refusal = (await response.json().catch(() => null)) as { message?: unknown } | null;
  const message = typeof refusal?.message === "string" ? refusal.message : "";
  throw new ConsoleError(response.status, message || `The server answered ${String(response.status)}.`);
}

export async function json<T>(response: Promise<Response>): Promise<T> {
  return (await (await response).json()) as T;
}
