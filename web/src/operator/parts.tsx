/** Small pieces that several of the operator's pages show. */

import "./operator.css";

import type { ComponentChildren, VNode } from "preact";
import type { Cluster } from "../api/console";
import { formatPercent } from "../lib/format";
import { amountOf, formatAmount, resourceName } from "../lib/quantity";
import { Badge, Meter, type Tone } from "../ui";

/** In a cell that has no value. */
export const NONE = <span class="muted">–</span>;

/** A name with a fainter line below it. */
export function TwoLines({ note, children }: { note?: ComponentChildren; children: ComponentChildren }): VNode {
  return (
    <div class="two-lines">
      <div>{children}</div>
      {note && <div class="muted small">{note}</div>}
    </div>
  );
}

/** What the colours of a chart mean. An entry with no tone stands for what is left blank. */
export function Legend({ entries }: { entries: readonly { label: string; tone?: Tone }[] }): VNode {
  return (
    <ul class="legend plain-list" aria-label="Colours">
      {entries.map(({ label, tone }) => (
        <li key={label}>
          <i data-tone={tone} />
          {label}
        </li>
      ))}
    </ul>
  );
}

export function Health({ cluster }: { cluster: Cluster }): VNode {
  return (
    <Badge dot tone={cluster.ready ? "ok" : "danger"}>
      {cluster.ready ? "Ready" : "Not ready"}
    </Badge>
  );
}

/** How much of one resource a cluster uses. */
export function Use({
  cluster,
  resource,
  named = false,
}: {
  cluster: Cluster;
  resource: string;
  named?: boolean;
}): VNode {
  const [used, total] = [amountOf(cluster.used, resource), amountOf(cluster.capacity, resource)];
  if (total === 0) return NONE;
  const figures = `${formatAmount(resource, used)} of ${formatAmount(resource, total)}`;
  const parts = [{ value: used, tone: cluster.ready ? "accent" : "neutral" } as const];
  return (
    <div class="gauge">
      {named && <strong>{resourceName(resource)}</strong>}
      <span>{figures}</span>
      <span class="muted">{formatPercent(used / total)}</span>
      <Meter label={`${resourceName(resource)}: ${figures} in use`} total={total} parts={parts} />
    </div>
  );
}

/** `NoRoom` as `No room`. */
export function inWords(reason: string): string {
  return reason.replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`);
}

/** A phrase from the server as a sentence. */
export function sentence(phrase: string): string {
  return /[.!?]$/.test(phrase.trim()) ? phrase.trim() : `${phrase.trim()}.`;
}
