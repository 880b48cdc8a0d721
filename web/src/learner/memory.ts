// What a page remembers across a reload.

import { Store, useStore } from "../lib/store";

/** Values by name, kept as one entry of the browser's storage. Where there is none, they last as long as the page. */
export class Memory {
  readonly values: Store<Record<string, unknown>>;
  readonly #place: Place | undefined;

  constructor(place?: Place) {
    this.#place = place;
    const stored = this.#use((storage, key) => JSON.parse(storage.getItem(key) ?? "{}") as Record<string, unknown>);
    this.values = new Store(stored ?? {});
  }

  set(name: string, value: unknown): void {
    this.values.set({ ...this.values.get(), [name]: value });
    this.#use((storage, key) => storage.setItem(key, JSON.stringify(this.values.get())));
  }

  forget(): void {
    this.#use((storage, key) => storage.removeItem(key));
  }

  #use<T>(act: (storage: Storage, key: string) => T): T | undefined {
    try {
      return this.#place && act(globalThis[this.#place.storage], `roadstead.${this.#place.key}`);
    } catch {
      return undefined;
    }
  }
}

interface Place {
  storage: "localStorage" | "sessionStorage";
  key: string;
}

/** As `useState`, for a value of plain data in `memory`. */
export function useRemembered<T>(memory: Memory, name: string, initial: T): [T, (value: T) => void] {
  const values = useStore(memory.values);
  return [(values[name] as T | undefined) ?? initial, (value) => memory.set(name, value)];
}

/** How this person likes the workspace: the width of the text, the size of the terminal's letters. */
export const preferences = new Memory({ storage: "localStorage", key: "workspace" });
