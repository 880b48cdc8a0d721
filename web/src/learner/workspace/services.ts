/** A web page that a machine serves. */
export interface Service {
  name: string;
  port: number;
  path: string;
  /** Whether it can be shown within the workspace, or only in a tab of the browser. */
  isFramed: boolean;
}

/** Reads a template's `webinterfaces`. An entry that has no page, or makes no sense, is left out. */
export function servicesOf(text: string): Service[] {
  let listed: unknown;
  try {
    listed = JSON.parse(text);
  } catch {
    return [];
  }
  return (Array.isArray(listed) ? listed : []).flatMap((entry: Record<string, unknown> | null) => {
    const { name, port, path, hasWebinterface, disallowIFrame } = entry ?? {};
    if (typeof port !== "number" || !Number.isInteger(port) || port < 1 || port > 65535) return [];
    if (hasWebinterface === false) return [];
    return {
      name: typeof name === "string" && name ? name : `Port ${port}`,
      port,
      path: typeof path === "string" ? path : "",
      isFramed: disallowIFrame !== true,
    };
  });
}
