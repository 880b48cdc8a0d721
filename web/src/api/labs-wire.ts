// HobbyFarm's formats: base64 text, forms whose lists are JSON, Go's dates, and keys of permissions.

const MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec";

export function encode(text: string): string {
  return btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));
}

/** Text that was stored without being encoded is taken as it is, as the server takes it. */
export function decode(stored: string): string {
  try {
    const bytes = Uint8Array.from(atob(stored), (letter) => letter.charCodeAt(0));
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return stored;
  }
}

export function form(fields: object): URLSearchParams {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  return new URLSearchParams(
    given.map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]),
  );
}

/** Milliseconds of `Tue Mar  2 08:00:00 UTC 2027` or of RFC 3339, or else `NaN`. */
export function readTime(text: string): number {
  const [, month, day, clock, year] = /^\w{3} (\w{3}) +(\d+) ([\d:]{8}) (?:UTC|GMT) (\d{4})$/.exec(text) ?? [];
  if (!month || !day) return Date.parse(text);
  const number = String(MONTHS.indexOf(month) / 3 + 1);
  return Date.parse(`${year ?? ""}-${number.padStart(2, "0")}-${day.padStart(2, "0")}T${clock ?? ""}Z`);
}

/** Whether keys such as `/hobbyfarm.io/settings/public/list`, any part of which may be `*`, allow something. */
export function allows(keys: string[], resource: string, verb: string): boolean {
  return keys.some((key) => {
    const [, ...parts] = /^\/([^/]*)\/(.*)\/([^/]*)$/.exec(key) ?? [];
    return ["hobbyfarm.io", resource, verb].every((wanted, index) => [wanted, "*"].includes(parts[index] ?? ""));
  });
}

/** Where a machine's `ws_endpoint` is, for a page that was loaded by `protocol`. `undefined` if it is no address. */
export function shellOrigin(endpoint: string, protocol: string): string | undefined {
  const [, scheme, host] = /^(?:(https?|wss?):\/\/)?([\w.:[\]-]+)\/?$/.exec(endpoint.trim()) ?? [];
  const isSecure = protocol === "https:" || scheme === "https" || scheme === "wss";
  try {
    return host && new URL(`${isSecure ? "https" : "http"}://${host}`).origin;
  } catch {
    return undefined;
  }
}
