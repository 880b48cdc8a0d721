import type { VNode } from "preact";
import { formatFull, formatRelative, MINUTE, SECOND, type Instant } from "../lib/format";
import { useNow } from "../lib/hooks";

/** A time as `5m ago` or `in 2h`, which keeps itself current. The exact time is its tooltip. */
export function RelativeTime({ time }: { time: Instant }): VNode {
  const date = new Date(time);
  useNow(Math.abs(date.getTime() - Date.now()) < 2 * MINUTE ? SECOND : 20 * SECOND);
  return (
    <time dateTime={date.toJSON()} title={formatFull(time)}>
      {formatRelative(time, Date.now())}
    </time>
  );
}
