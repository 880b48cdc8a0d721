import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { formatDate, formatDay, formatNumber } from "../../lib/format";
import { useWidth } from "../../lib/hooks";
import { ticksUpTo, type Chart, type Series } from "./series";

/** How many series have a colour of their own. The rest are drawn as one. */
const COLOURS = 7;
/** The pixels that the name of a step needs. */
const LABEL_WIDTH = 64;

const monthName = new Intl.DateTimeFormat("en", { month: "short", year: "numeric", timeZone: "UTC" });

export function colourOf(rank: number): { "--tone-fill": string } {
  return { "--tone-fill": `var(--series-${rank < COLOURS ? rank + 1 : "other"})` };
}

export function nameOf({ name }: Pick<Series, "name">): string {
  return name || "(none)";
}

function stepName(step: string, format: (time: string) => string): string {
  return step.length > 7 ? format(`${step}T12:00`) : monthName.format(new Date(step));
}

/** Stacked bars over time. The arrow keys go from bar to bar, as the pointer does. */
export function Bars({ chart: { steps, series }, unit }: { chart: Chart; unit: string }): VNode {
  const plot = useRef<HTMLDivElement>(null);
  const every = Math.ceil(steps.length / Math.max(1, Math.floor(useWidth(plot) / LABEL_WIDTH)));
  const [active, setActive] = useState<number>();
  const sum = (some: Pick<Series, "values">[], step: number): number =>
    some.reduce((all, { values }) => all + (values[step] ?? 0), 0);
  const others = series.slice(COLOURS);
  const layers = [...series.slice(0, COLOURS), { name: "Others", values: steps.map((_, step) => sum(others, step)) }];
  const ticks = ticksUpTo(Math.max(...steps.map((_, step) => sum(layers, step))));
  const share = (value: number): string => `${(100 * value) / (ticks.at(-1) ?? 1)}%`;
  const partsOf = (step: number) =>
    layers
      .map((layer, rank) => ({ rank, name: nameOf(layer), value: layer.values[step] ?? 0 }))
      .filter(({ value }) => value > 0);
  const move = (event: KeyboardEvent): void => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by === undefined) return;
    event.preventDefault();
    setActive(active === undefined ? steps.length - 1 : (active + by + steps.length) % steps.length);
  };
  const activeStep = steps[active ?? -1];
  const isLate = (active ?? 0) > steps.length / 2;
  return (
    <div
      ref={plot}
      class="bars"
      role="group"
      aria-label={`${unit} over time. The arrow keys read out each bar.`}
      tabIndex={0}
      onKeyDown={move}
      onBlur={() => setActive(undefined)}
      onPointerLeave={() => setActive(undefined)}
    >
      {ticks.map((tick) => (
        <div key={tick} class="tick" style={{ bottom: share(tick) }} aria-hidden>
          <span>{formatNumber(tick)}</span>
        </div>
      ))}
      {steps.map((step, index) => (
        <div
          key={step}
          class="column"
          data-active={index === active}
          onPointerEnter={() => setActive(index)}
          aria-hidden
        >
          {partsOf(index).map(({ rank, value }) => (
            <i key={rank} style={{ height: share(value), ...colourOf(rank) }} />
          ))}
          {(steps.length - 1 - index) % every === 0 && <span>{stepName(step, formatDate)}</span>}
        </div>
      ))}
      <div aria-live="polite">
        {active !== undefined && activeStep && (
          <div
            class="tip"
            data-side={isLate ? "left" : "right"}
            style={{ left: `${(100 * (active + (isLate ? 0 : 1))) / steps.length}%` }}
          >
            <div class="row">
              <strong class="grow">{stepName(activeStep, formatDay)}</strong>
              <strong>{formatNumber(sum(layers, active))}</strong>
            </div>
            {partsOf(active).map(({ rank, name, value }) => (
              <div key={rank} class="row">
                <i class="swatch" style={colourOf(rank)} />
                <span class="grow truncate">{name}</span>
                {formatNumber(value)}
              </div>
            ))}
          </div>
        )}
      </div>
    </div>
  );
}
