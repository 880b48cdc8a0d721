// `${session}` and `${vminfo:MACHINE:FIELD}`.
//
// Each is swapped for a plain word before the text is parsed, and the word for the value afterwards. So a variable can
// be a part of a link or a fence, and its value is never read as Markdown or HTML.

const VARIABLE = /\$\{(session|vminfo:[^{}\n]*)\}/g;

/** What the variables stand for. What is unknown stays as it was typed. */
export interface Values {
  session?: string;
  machines: { name: string; fields: Record<string, unknown> }[];
}

export interface Masked {
  text: string;
  /** Puts the values into a piece of `text`. */
  fill: (piece: string) => string;
}

/** `mark` is letters that are nowhere in `text`. */
export function mask(text: string, values: Values, mark: string): Masked {
  const found: string[] = [];
  const word = new RegExp(`${mark}(\\d+)x`, "g");
  return {
    text: text.replace(VARIABLE, (typed, name: string) => `${mark}${String(found.push(read(name, values) ?? typed))}x`),
    fill: (piece) => piece.replace(word, (_, number: string) => found[Number(number) - 1] ?? ""),
  };
}

function read(name: string, { session, machines }: Values): string | undefined {
  if (name === "session") return session;
  const [, machine = "", ...field] = name.split(":");
  const value = named(machines, machine)?.fields[field.join(":")];
  // A line end or an escape in a value would be typed into a terminal.
  return typeof value === "string" || typeof value === "boolean" ? String(value).replace(/\p{Cc}/gu, "") : undefined;
}

/** Text names a machine in any case. */
export function named<T extends { name: string }>(machines: T[], name: string): T | undefined {
  return machines.find((machine) => machine.name.toLowerCase() === name.toLowerCase());
}
