/** Ways to pick one of a few things. */

import type { LucideIcon } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useId } from "preact/hooks";
import { formatNumber } from "../lib/format";

export interface Option<T extends string> {
  value: T;
  label: string;
  icon?: LucideIcon;
  count?: number;
}

interface ChoiceProps<T extends string> {
  /** What is being picked. It is read out, not shown. */
  label: string;
  options: readonly Option<T>[];
  value: T;
  onValue: (value: T) => void;
}

function OptionLabel({ option, iconOnly = false }: { option: Option<string>; iconOnly?: boolean }): VNode {
  return (
    <>
      {option.icon && <option.icon size={15} />}
      <span class={iconOnly ? "visually-hidden" : undefined}>{option.label}</span>
      {option.count !== undefined && <span class="count">{formatNumber(option.count)}</span>}
    </>
  );
}

/** Radio buttons drawn as one bar. */
export function Segmented<T extends string>(props: ChoiceProps<T> & { iconOnly?: boolean }): VNode {
  const { label, options, value, onValue, iconOnly } = props;
  const name = useId();
  return (
    <div class="segmented" role="radiogroup" aria-label={label}>
      {options.map((option) => (
        <label key={option.value} title={iconOnly ? option.label : undefined}>
          <input type="radio" name={name} checked={option.value === value} onChange={() => onValue(option.value)} />
          <OptionLabel option={option} iconOnly={iconOnly} />
        </label>
      ))}
    </div>
  );
}

/** A row of tabs, which the arrow keys move along. Its children, if any, are the chosen tab's panel. */
export function Tabs<T extends string>(props: ChoiceProps<T> & { children?: ComponentChildren }): VNode {
  const { label, options, value, onValue, children } = props;
  const id = useId();
  const chosen = options.findIndex((option) => option.value === value);
  const move = (event: KeyboardEvent): void => {
    const targets: Record<string, number> = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: -1 };
    const target = targets[event.key];
    if (target === undefined) return;
    event.preventDefault();
    const tab = document.getElementById(`${id}-${(target + options.length) % options.length}`);
    tab?.focus();
    tab?.click();
  };
  return (
    <>
      <div class="tabs" role="tablist" aria-label={label} onKeyDown={move}>
        {options.map((option, index) => (
          <button
            key={option.value}
            id={`${id}-${index}`}
            type="button"
            role="tab"
            aria-selected={index === chosen}
            tabIndex={index === Math.max(chosen, 0) ? 0 : -1}
            onClick={() => onValue(option.value)}
          >
            <OptionLabel option={option} />
          </button>
        ))}
      </div>
      {children !== undefined && (
        <div class="stack" role="tabpanel" aria-labelledby={`${id}-${chosen}`}>
          {children}
        </div>
      )}
    </>
  );
}
