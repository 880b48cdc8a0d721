import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { encode } from "../../api/labs-wire";
import { useAsync } from "../../lib/async";
import { Loading, Notice } from "../../ui";
import { Code } from "./Code";
import { withoutHandlers } from "./parse";

let drawn = 0;

/** The drawing goes into an `img`, where a browser runs and fetches nothing of it. */
async function draw(text: string): Promise<{ src: string; width?: number }> {
  const { default: mermaid } = await import("mermaid");
  const fixed = { securityLevel: "strict", htmlLabels: false, fontFamily: "sans-serif", themeCSS: "" } as const;
  // It lays a diagram out within the page first, so the text may not bring settings or styles of its own.
  const secure = [...Object.keys(fixed), "secure", "maxTextSize", "maxEdges", "themeVariables", "altFontFamily"];
  mermaid.initialize({ ...fixed, secure, theme: "neutral", startOnLoad: false, suppressErrorRendering: true });
  const { svg } = await mermaid.render(`diagram-${++drawn}`, withoutHandlers(text, "#lt;"));
  const width = /viewBox="\S+ \S+ ([\d.]+)/.exec(svg)?.[1];
  // It is written as HTML, and read as XML.
  const xml = svg.replaceAll("&nbsp;", "&#160;").replaceAll("<br>", "<br/>");
  return { src: `data:image/svg+xml;base64,${encode(xml)}`, width: width ? Math.ceil(Number(width)) : undefined };
}

export function Diagram({ text }: { text: string }): VNode {
  const { data, error } = useAsync(useCallback(() => draw(text), [text]));
  if (data) return <img class="diagram" alt={`A diagram: ${text}`} {...data} />;
  if (!error) return <Loading what="a diagram" rows={3} />;
  return (
    <>
      <Notice tone="warn" title="This diagram cannot be drawn">
        {error.message}
      </Notice>
      <Code text={text} language="" title="" />
    </>
  );
}
