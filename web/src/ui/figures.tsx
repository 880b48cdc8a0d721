/** Small displays of data. */

import { Fragment, type ComponentChildren, type VNode } from "preact";
import type { Tone } from "./Badge";
import { Link } from "./Link";

interface MeterProps {
  /** The figures in words, for those who cannot see the bar. */
  label: string;
  total: number;
  parts: readonly { value: number; tone: Tone }[];
}

/** A bar of parts out of a total. Parts that exceed the total fill it. */
export function Meter({ label, total, parts }: MeterProps): VNode {
  const shown = parts.filter((part) => part.value > 0);
  const sum = shown.reduce((all, part) => all + part.value, 0);
  return (
    <div class="meter" role="img" aria-label={label} title={label}>
      {shown.map(({ value, tone }, index) => (
        <span key={index} data-tone={tone} style={{ width: `${(100 * value) / Math.max(total, sum)}%` }} />
      ))}
    </div>
  );
}

/** Names and values in two columns. Those with no value are left out. */
export function Facts({ facts }: { facts: Readonly<Record<string, ComponentChildren>> }): VNode {
  const known = Object.entries(facts).filter(([, value]) => value === 0 || Boolean(value));
  return (
    <dl class="facts">
      {known.map(([name, value]) => (
        <Fragment key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

interface StatProps {
  label: string;
  value: ComponentChildren;
  note?: ComponentChildren;
  tone?: Tone;
  to?: string;
}

/** One headline figure on a card of its own. */
export function Stat({ label, value, note, tone, to }: StatProps): VNode {
  const content = (
    <>
      <span class="row">
        {tone && <span class="dot" data-tone={tone} />}
        {label}
      </span>
      <strong>{value}</strong>
      {note && <span class="muted small">{note}</span>}
    </>
  );
  return to ? (
    <Link class="card stat" to={to}>
      {content}
    </Link>
  ) : (
    <div class="card stat">{content}</div>
  );
}

/** A sentence from the server, in which names between backticks are set as code. All of it stays text. */
export function Phrase({ text }: { text: string }): VNode {
  return <>{text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</>;
}
