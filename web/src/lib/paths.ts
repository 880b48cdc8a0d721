/** Paths within the console. Pages name them without the base: `/jobs` is served at `/console/jobs`. */

export const BASE = "/console";

export type Params = Readonly<Record<string, string>>;
export type Query = Readonly<Record<string, string | number | undefined>>;

/** A path with every interpolated value escaped: `` path`/jobs/${namespace}/${name}` ``. */
export function path(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** Adds a query to a path, leaving out what is empty. */
export function withQuery(to: string, query: Query): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") search.set(name, String(value));
  }
  return search.size > 0 ? `${to}?${search.toString()}` : to;
}

/** The values of a pattern's `:name` segments, if the path matches it. */
export function match(pattern: string, pathname: string): Params | undefined {
  const wanted = pattern.split("/").filter(Boolean);
  const given = pathname.split("/").filter(Boolean);
  if (wanted.length !== given.length) return undefined;
  const params: Record<string, string> = {};
  for (const [index, segment] of wanted.entries()) {
    const value = decode(given[index] ?? "");
    if (value === undefined) return undefined;
    if (segment.startsWith(":")) params[segment.slice(1)] = value;
    else if (segment !== value) return undefined;
  }
  return params;
}

function decode(segment: string): string | undefined {
  try {
    return decodeURIComponent(segment);
  } catch {
    return undefined;
  }
}
