import type { Memory } from "../memory";
import type { Connection, Link } from "./connection";

interface Attached {
  connection: Pick<Connection, "run">;
  /** Scrolls to the prompt. */
  show(): void;
  focus(): void;
}

/** One named shell on a machine. It can be typed into before the terminal that shows it has been loaded. */
export class Shell {
  readonly address: (resume: boolean) => string;
  /** If not, the shell is ended when its terminal is taken off the page. */
  outlivesPage: boolean;
  readonly #memory: Memory;
  readonly #key: string;
  #attached: Attached | undefined;
  #early = "";
  #wantsFocus = false;

  constructor(key: string, memory: Memory, address: (resume: boolean) => string, outlivesPage: boolean) {
    this.#key = `shell/${key}`;
    this.#memory = memory;
    this.address = address;
    this.outlivesPage = outlivesPage;
  }

  /** Whether this tab of the browser has been in it, so that it is news if it is gone. */
  get isExpected(): boolean {
    return this.#memory.values.get()[this.#key] === true;
  }

  noteLink({ state }: Link): void {
    if (state === "open" || state === "ended") this.#memory.set(this.#key, state === "open");
  }

  attach(attached: Attached | undefined): void {
    this.#attached = attached;
    if (!attached && !this.outlivesPage) this.#memory.set(this.#key, false);
    if (this.#early) attached?.connection.run(this.#early);
    if (this.#wantsFocus) attached?.focus();
    [this.#early, this.#wantsFocus] = ["", false];
  }

  /** Types a block. Says whether it was taken. */
  run(keys: string): boolean {
    if (!this.#attached) this.#early += keys;
    this.#attached?.show();
    return this.#attached?.connection.run(keys) ?? true;
  }

  focus(): void {
    this.#wantsFocus = !this.#attached;
    this.#attached?.focus();
  }
}
