import { X } from "lucide-preact";
import type { VNode } from "preact";
import { Store, useStore } from "../lib/store";
import type { Tone } from "./Badge";
import { Button } from "./Button";
import { Notice } from "./Notice";

interface Toast {
  id: number;
  message: string;
  tone: Tone;
}

const toasts = new Store<Toast[]>([]);
let lastId = 0;

function dismiss(id: number): void {
  toasts.set(toasts.get().filter((other) => other.id !== id));
}

/** Says briefly how something went. A message of danger stays until it is dismissed. */
export function toast(message: string, tone: Tone = "ok"): void {
  const id = ++lastId;
  toasts.set([...toasts.get().slice(-3), { id, message, tone }]);
  if (tone !== "danger") setTimeout(() => dismiss(id), 6000);
}

/** Where toasts appear. The app renders it once. */
export function Toasts(): VNode {
  return (
    <div class="toasts" aria-live="polite">
      {useStore(toasts).map(({ id, message, tone }) => (
        <Notice
          key={id}
          tone={tone}
          action={<Button variant="ghost" size="small" icon={X} label="Dismiss" onClick={() => dismiss(id)} />}
        >
          {message}
        </Notice>
      ))}
    </div>
  );
}
