import type { TargetedPointerEvent, VNode } from "preact";
import { useState } from "preact/hooks";
import { formatSpan, formatTime } from "../../lib/format";
import { describeAmount, formatAmount } from "../../lib/quantity";
import { USES, type Slice, type Use } from "./rows";
import { floorTo, fractionOf, selection, stepOf, type Span } from "./span";

const ORDER = Object.keys(USES) as Use[];

/** The CSS that puts an element over a part of the span. */
export function placed(span: Span, part: Span): { left: string; width: string } {
  const [start, end] = [fractionOf(span, part.start), fractionOf(span, part.end)];
  return { left: `${100 * start}%`, width: `${100 * (end - start)}%` };
}

interface BandProps {
  span: Span;
  slices: Slice[];
  resource: string;
  capacity: number;
  /** Called with the window that was dragged out or clicked. Without it, the band only shows. */
  onPick?: (window: Span) => void;
}

/** A cluster's capacity as the height of a band, filled from below by what takes it. */
export function Band({ span, slices, resource, capacity, onPick }: BandProps): VNode {
  const [pointer, setPointer] = useState<{ time: number; anchor?: number }>();
  const timeAt = ({ clientX, currentTarget }: TargetedPointerEvent<HTMLElement>): number => {
    const { left, width } = currentTarget.getBoundingClientRect();
    return span.start + Math.round(Math.min(Math.max((clientX - left) / width, 0), 0.9999) * (span.end - span.start));
  };
  const press = (event: TargetedPointerEvent<HTMLElement>): void => {
    if (!onPick || event.button !== 0) return;
    event.currentTarget.setPointerCapture(event.pointerId);
    setPointer({ time: timeAt(event), anchor: timeAt(event) });
  };
  const move = (event: TargetedPointerEvent<HTMLElement>): void => {
    const time = timeAt(event);
    setPointer((last) => ({ ...last, time }));
  };
  const picked = pointer && selection(span, pointer.anchor ?? pointer.time, pointer.time, Date.now());
  const isDragging = pointer?.anchor !== undefined;
  const release = (): void => {
    setPointer(undefined);
    if (picked && isDragging) onPick?.(picked);
  };
  const free = slices.map((slice) => slice.free);
  const [least, most] = [Math.min(capacity, ...free), Math.max(0, ...free)];
  return (
    <div
      class="band"
      role="img"
      aria-label={`${least < most ? `${formatAmount(resource, least)} to ` : ""}${describeAmount(resource, most)} free`}
      data-bookable={Boolean(onPick)}
      onPointerDown={press}
      onPointerMove={move}
      onPointerUp={release}
      onPointerLeave={() => setPointer(undefined)}
    >
      <svg viewBox="0 0 1 1" preserveAspectRatio="none">
        {ORDER.map((use) => (
          <path key={use} data-tone={USES[use].tone} d={outline(span, slices, use, capacity)} />
        ))}
      </svg>
      {picked && onPick && <span class="picked" data-dragging={isDragging} style={placed(span, picked)} />}
      {pointer && picked && (
        <Tip
          span={span}
          time={pointer.time}
          slices={slices}
          resource={resource}
          picked={isDragging ? picked : undefined}
        />
      )}
    </div>
  );
}

/** One path of a rectangle for each slice, so that no seam shows between them. */
function outline(span: Span, slices: Slice[], use: Use, capacity: number): string {
  const below = ORDER.slice(0, ORDER.indexOf(use));
  const rectangle = ({ start, end, taken }: Slice): string => {
    const floor = 1 - below.reduce((sum, other) => sum + taken[other], 0) / capacity;
    return `M${fractionOf(span, start)} ${floor}v${-taken[use] / capacity}H${fractionOf(span, end)}V${floor}Z`;
  };
  return slices
    .filter(({ taken }) => taken[use] > 0)
    .map(rectangle)
    .join("");
}

function Tip(props: Pick<BandProps, "span" | "slices" | "resource"> & { time: number; picked?: Span }): VNode | null {
  const { span, slices, resource, time, picked } = props;
  const { start, end } = picked ?? { start: time, end: time + 1 };
  const under = slices.filter((slice) => slice.start < end && start < slice.end);
  const [slice] = under;
  if (!slice) return null;
  const at = fractionOf(span, time);
  return (
    <div class="tip" data-side={at > 0.7 ? "left" : "right"} style={{ left: `${100 * at}%` }}>
      <strong>
        {picked ? formatSpan(start, end) : formatTime(Math.max(slice.start, floorTo(time, stepOf(span))))}
      </strong>
      {ORDER.filter((use) => !picked && slice.taken[use] > 0).map((use) => (
        <div key={use} class="row">
          <i class="swatch" data-tone={USES[use].tone} />
          <span class="grow">{USES[use].label}</span>
          {formatAmount(resource, slice.taken[use])}
        </div>
      ))}
      <div class="row">
        <span class="grow">{picked ? "Free throughout" : "Free"}</span>
        <strong>{describeAmount(resource, Math.min(...under.map(({ free }) => free)))}</strong>
      </div>
    </div>
  );
}
