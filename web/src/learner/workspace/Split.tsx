import type { ComponentChildren, VNode } from "preact";
import { useRef } from "preact/hooks";
import { preferences, useRemembered } from "../memory";

const [LEAST, USUAL, MOST] = [22, 40, 75];

/** Two panes, with a divider that is dragged or moved by the arrow keys. On a narrow screen they are stacked. */
export function Split({ first, second }: { first: ComponentChildren; second: ComponentChildren }): VNode {
  const box = useRef<HTMLDivElement>(null);
  const [share, setShare] = useRemembered(preferences, "split", USUAL);
  const move = (to: number) => setShare(Math.round(Math.min(Math.max(to, LEAST), MOST) * 10) / 10);
  const press = (event: KeyboardEvent): void => {
    const to = { ArrowLeft: share - 2, ArrowRight: share + 2, Home: LEAST, End: MOST }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    move(to);
  };
  return (
    <main class="split" ref={box} style={{ "--share": `${share}%` }}>
      {first}
      <div
        class="split-divider"
        role="separator"
        aria-label="Width of the text"
        aria-orientation="vertical"
        aria-valuemin={LEAST}
        aria-valuemax={MOST}
        aria-valuenow={Math.round(share)}
        tabIndex={0}
        onKeyDown={press}
        onDblClick={() => move(USUAL)}
        onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
        onPointerMove={(event) => {
          const bounds = box.current?.getBoundingClientRect();
          if (!bounds || !event.currentTarget.hasPointerCapture(event.pointerId)) return;
          move((100 * (event.clientX - bounds.left)) / bounds.width);
        }}
      />
      {second}
    </main>
  );
}
