/** Form controls. Each takes its `value`, and reports a new one to `onValue`. */

import { Search } from "lucide-preact";
import {
  createContext,
  type AriaAttributes,
  type ComponentChildren,
  type HTMLAttributes,
  type Ref,
  type TextareaHTMLAttributes,
  type VNode,
} from "preact";
import { useContext, useId } from "preact/hooks";

/** What ties a control to the label and the note of the `Field` around it. */
const Labelling = createContext<AriaAttributes & { id?: string }>({});

interface FieldProps {
  label: string;
  hint?: ComponentChildren;
  /** Shown in place of the hint, and marks the control as invalid. */
  error?: string;
  /** One `Input`, `Select` or `TextArea`. */
  children: ComponentChildren;
}

export function Field({ label, hint, error, children }: FieldProps): VNode {
  const id = useId();
  const note = error || hint;
  const labelling = { id, "aria-describedby": note ? `${id}-note` : undefined, "aria-invalid": Boolean(error) };
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <Labelling.Provider value={labelling}>{children}</Labelling.Provider>
      {note && (
        <p id={`${id}-note`} class={error ? "field-error" : undefined}>
          {note}
        </p>
      )}
    </div>
  );
}

interface Control<T extends string = string> {
  value: T;
  onValue: (value: T) => void;
  class?: string;
  name?: string;
  disabled?: boolean;
  required?: boolean;
}

export interface InputProps extends Control, Omit<HTMLAttributes<HTMLInputElement>, "class" | "role" | "ref"> {
  type?: "text" | "password" | "email" | "url" | "search" | "number" | "date" | "time" | "datetime-local";
  placeholder?: string;
  autocomplete?: string;
  min?: number | string;
  max?: number | string;
  step?: number | string;
  maxLength?: number;
  readOnly?: boolean;
  ref?: Ref<HTMLInputElement>;
}

export function Input({ onValue, class: extra = "", type = "text", ...rest }: InputProps): VNode {
  // Preact's types tie each `type` to its own roles, and so refuse a union of them.
  const kind = { type } as { type: "text" };
  return (
    <input
      class={`input ${extra}`}
      onInput={(event) => onValue(event.currentTarget.value)}
      {...kind}
      {...useContext(Labelling)}
      {...rest}
    />
  );
}

export type TextAreaProps = Control & Omit<TextareaHTMLAttributes, keyof Control>;

export function TextArea({ onValue, class: extra = "", ...rest }: TextAreaProps): VNode {
  return (
    <textarea
      class={`input ${extra}`}
      onInput={(event) => onValue(event.currentTarget.value)}
      {...useContext(Labelling)}
      {...rest}
    />
  );
}

export interface SelectProps<T extends string> extends Control<T>, AriaAttributes {
  options: readonly (T | { value: T; label: string })[];
}

export function Select<T extends string>({ onValue, options, class: extra = "", ...rest }: SelectProps<T>): VNode {
  return (
    <select
      class={`input ${extra}`}
      onChange={(event) => onValue(event.currentTarget.value as T)}
      {...useContext(Labelling)}
      {...rest}
    >
      {options.map((option) => {
        const { value, label } = typeof option === "string" ? { value: option, label: option } : option;
        return (
          <option key={value} value={value}>
            {label}
          </option>
        );
      })}
    </select>
  );
}

interface CheckboxProps {
  checked: boolean;
  onValue: (checked: boolean) => void;
  disabled?: boolean;
  children: ComponentChildren;
}

export function Checkbox({ onValue, children, ...rest }: CheckboxProps): VNode {
  return (
    <label class="checkbox">
      <input type="checkbox" onChange={(event) => onValue(event.currentTarget.checked)} {...rest} />
      {children}
    </label>
  );
}

/** A box that filters a list. The `/` key moves to the first one on the page. */
export function SearchInput({ label, value, onValue }: Control & { label: string }): VNode {
  return (
    <div class="search">
      <Search size={15} />
      <Input
        type="search"
        aria-label={label}
        aria-keyshortcuts="/"
        placeholder={label}
        value={value}
        onValue={onValue}
      />
    </div>
  );
}
