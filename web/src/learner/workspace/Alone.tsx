import type { ComponentChildren, VNode } from "preact";
import { useTitle } from "../../lib/hooks";
import "./workspace.css";

/** A message that has the whole window. */
export function Alone({ title, children }: { title: string; children: ComponentChildren }): VNode {
  useTitle(title);
  return (
    <main class="alone">
      <h1 class="visually-hidden">{title}</h1>
      <div class="card stack">{children}</div>
    </main>
  );
}
