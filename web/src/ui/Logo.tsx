import type { VNode } from "preact";
import { BASE } from "../lib/paths";

/** The mark and the name. */
export function Logo({ size = 28 }: { size?: number }): VNode {
  return (
    <span class="logo">
      <img src={`${BASE}/icon.svg`} alt="" width={size} height={size} />
      Roadstead
    </span>
  );
}
