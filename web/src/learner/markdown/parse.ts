// A step's Markdown as a tree of plain data. Nothing that an author wrote is ever handed to the page as HTML.
//
//   text ─ mask variables ─ marked ─ DOMPurify ─ tree, with values filled in and addresses checked

import DOMPurify from "dompurify";
import { Lexer, Marked, type Tokens } from "marked";
import { isLink, isPicture } from "./links";
import { type InlineQuiz, parseQuiz, positive } from "./quiz";
import { mask, type Values } from "./variables";

export type Piece = string | Markup | Block;

export interface Markup {
  kind: "markup";
  tag: string;
  attributes: Record<string, string>;
  children: Piece[];
}

export const NOTE_SORTS = ["info", "warn", "caution", "task", "other"] as const;

/** `id` tells a block from the others of its step, so that what was done with it can be remembered. */
export type Block = { id: number } & Meaning;

type Meaning =
  | { kind: "run"; machine: string; text: string; clicks: number }
  | { kind: "file"; machine: string; text: string; language: string; path: string }
  | { kind: "check"; machine: string; task: string; label: string }
  | { kind: "note"; sort: (typeof NOTE_SORTS)[number]; title: string; children: Piece[] }
  | { kind: "hidden" | "glossary"; title: string; children: Piece[] }
  | { kind: "quiz"; quiz: InlineQuiz }
  | { kind: "diagram"; text: string }
  | { kind: "code"; text: string; language: string; title: string }
  | { kind: "group"; children: Piece[] };

/** Each level reads its text again, so the depth bounds the work. */
const DEEPEST = 8;
const TAGS = (
  "a abbr b blockquote br center code dd del details div dl dt em h1 h2 h3 h4 h5 h6 hr i img kbd li mark ol p pre s " +
  "samp small span strong sub summary sup table tbody td tfoot th thead tr u ul"
).split(" ");
/** No `id`, `class` or `style`: text may not pass for a part of the console, or cover one. */
const ATTRIBUTES = "align alt colspan height href open rowspan src start title width".split(" ");
const SLOT = "data-block";

interface Context {
  mark: string;
  fill: (piece: string) => string;
  blocks: number;
}

export function parse(source: string, values: Values): Piece[] {
  const mark = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => (10 + (byte % 26)).toString(36)).join(
    "",
  );
  const { text, fill } = mask(source.replace(/^\ufeff/, "").replace(/\r\n?/g, "\n"), values, mark);
  try {
    return parseWithin(text, { mark, fill, blocks: 0 }, DEEPEST);
  } catch {
    // Quotes or lists that are nested deeper than the stack goes.
    return [{ id: 0, kind: "code", language: "", title: "", text: fill(text) }];
  }
}

function parseWithin(text: string, context: Context, depth: number): Piece[] {
  const slots = new Map<string | null, Block>();
  const marked = new Marked({
    renderer: {
      code(fence) {
        const slot = context.mark + String(slots.size);
        slots.set(slot, block(fence, context, depth));
        return `<div ${SLOT}="${slot}"></div>`;
      },
      html: ({ text }) => knownTagsOnly(text),
      // After a `<script>` or `<pre>`, marked would pass text on as it is.
      text: (token) => ("escaped" in token && token.escaped ? knownTagsOnly(token.text) : false),
      checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    },
  });
  const options = { ALLOWED_TAGS: TAGS, ALLOWED_ATTR: [...ATTRIBUTES, SLOT], ALLOW_DATA_ATTR: false };
  const html = marked.parse(text, { async: false });
  const clean = DOMPurify.sanitize(html, { ...options, ALLOW_ARIA_ATTR: false, RETURN_DOM_FRAGMENT: true });
  const piece = (node: Node): Piece => {
    if (!(node instanceof Element)) return context.fill(node.textContent ?? "");
    const children = Array.from(node.childNodes, piece);
    const attributes = attributesOf(node, context);
    return slots.get(node.getAttribute(SLOT)) ?? { kind: "markup", tag: node.localName, attributes, children };
  };
  return Array.from(clean?.childNodes ?? [], piece);
}

/** Any other tag is shown as it was typed, which is what `<YOUR NAME>` means. Comments are dropped. */
function knownTagsOnly(html: string): string {
  return withoutHandlers(html, "&lt;").replace(
    /<!--[^]*?(?:-->|$)|<\/?([^\s/<>]*)/g,
    (found, name: string | undefined) => {
      if (name === undefined) return "";
      return TAGS.includes(name.toLowerCase()) ? found : `&lt;${found.slice(1)}`;
    },
  );
}

/**
 * Makes text of tags that have an event handler, by writing their `<` as `escape`. The sanitiser would drop the handler,
 * but Chromium reports a breach of the Content-Security-Policy as soon as one is parsed.
 */
export function withoutHandlers(text: string, escape: string): string {
  return text.replace(/<[a-z][^<>]*/gi, (tag) => (/[\s/"']on\w+\s*=/i.test(tag) ? escape + tag.slice(1) : tag));
}

function attributesOf(element: Element, { fill }: Context): Record<string, string> {
  const given = Array.from(element.attributes, ({ name, value }) => [name, fill(value)] as const);
  const isKept = ([name, value]: readonly [string, string]) =>
    name === "href" ? isLink(value) : name === "src" ? isPicture(value) : name !== SLOT;
  return Object.fromEntries(given.filter(isKept));
}

function block(fence: Tokens.Code, context: Context, depth: number): Block {
  const id = context.blocks++;
  return { id, ...meaning(fence, context, depth) };
}

function meaning({ lang = "", text: body }: Tokens.Code, context: Context, depth: number): Meaning {
  const [tag = "", ...parts] = lang.trim().split(":").map(context.fill);
  const [first = "", second = "", third = ""] = parts;
  const text = context.fill(body);
  const children = () => (depth > 0 ? parseWithin(body, context, depth - 1) : [text]);
  switch (tag) {
    case "ctr":
      return { kind: "run", machine: first, text, clicks: positive(second) ?? Infinity };
    case "file":
      return { kind: "file", language: first, path: second, machine: third, text };
    case "verifyTask":
      return { kind: "check", machine: first, task: second, label: text.trim() };
    case "note": {
      const sort = NOTE_SORTS.find((known) => known === first) ?? "info";
      return { kind: "note", sort, title: parts.slice(1).join(":"), children: children() };
    }
    case "hidden":
    case "glossary":
      return { kind: tag, title: parts.join(":"), children: children() };
    case "quiz":
      return { kind: "quiz", quiz: parseQuiz(parts, text) };
    case "mermaid":
      return { kind: "diagram", text };
    default: {
      const inner = tag === "" && depth > 0 ? within(body, context, depth - 1) : undefined;
      return inner ?? { kind: "code", language: tag.split(" ")[0] ?? "", title: parts.join(":"), text };
    }
  }
}

/** Plain text may have `~~~` blocks in it. A lone row of tildes is only that. */
function within(body: string, context: Context, depth: number): Meaning | undefined {
  const parts: (string | Tokens.Code)[] = [];
  for (const token of body.includes("~~~") ? Lexer.lex(body) : []) {
    const last = parts.at(-1);
    if (token.type === "code" && /^ *~~~[^]*\n *~~~+\s*$/.test(token.raw)) parts.push(token as Tokens.Code);
    else if (typeof last === "string") parts[parts.length - 1] = last + token.raw;
    else parts.push(token.raw);
  }
  if (parts.every((part) => typeof part === "string")) return undefined;
  const plain = (text: string): Tokens.Code => ({ type: "code", raw: text, text: text.replace(/^\n+|\n+$/g, "") });
  const shown = parts.filter((part) => typeof part !== "string" || part.trim() !== "");
  const children = shown.map((it) =>
    typeof it === "string" ? block(plain(it), context, 0) : block(it, context, depth),
  );
  return { kind: "group", children };
}

/** Every block of a tree, those inside others too. */
export function blocksOf(pieces: Piece[]): Block[] {
  return pieces.flatMap((piece) => {
    if (typeof piece === "string") return [];
    const inner = "children" in piece ? blocksOf(piece.children) : [];
    return piece.kind === "markup" ? inner : [piece, ...inner];
  });
}
