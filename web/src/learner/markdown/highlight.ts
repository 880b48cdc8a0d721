// Colours for code, as nodes. It is loaded when a text first has some.

import dockerfile from "highlight.js/lib/languages/dockerfile";
import { common, createLowlight } from "lowlight";
import { type ComponentChildren, h } from "preact";

const lowlight = createLowlight({ ...common, dockerfile });
/** Some grammars take time that grows faster than the text. */
const LONGEST = 20_000;

type Node = ReturnType<typeof lowlight.highlight>["children"][number];

export function highlight(language: string, text: string): ComponentChildren {
  if (text.length > LONGEST || !lowlight.registered(language)) return text;
  return lowlight.highlight(language, text).children.map(draw);
}

function draw(node: Node): ComponentChildren {
  if (node.type !== "element") return node.type === "text" ? node.value : null;
  const classes = node.properties.className;
  return h("span", { class: Array.isArray(classes) ? classes.join(" ") : "" }, node.children.map(draw));
}
