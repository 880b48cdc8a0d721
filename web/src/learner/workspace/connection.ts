// The socket of a named terminal. The shell outlives it, so it is simply opened again until the server says not to.

/** Closing with this code ends the shell. Any other leaves it running. */
const FOR_GOOD = 1000;
const AWAY = 4000;
const LONGEST_DELAY = 10_000;
/** A pasted file goes in pieces, far below the server's limit for a message. */
const PIECE = /[^]{1,16384}/gu;
/** What xterm answers by itself: the cursor's place, its kind, modes, colours, settings and focus. */
// eslint-disable-next-line no-control-regex -- they begin with an escape
const REPORT = /^\x1b(\[[?>]?[\d;]+(\$y|[Rcnt])|\[[IO]|[\]P][^]+)$/;

export type Link = { state: "connecting" | "open" } | { state: "lost" | "ended"; reason: string };

export interface Screen {
  /** `resume` says that the shell is expected to exist. */
  address(resume: boolean): string;
  /** A shell has been joined. What it has shown so far comes next. */
  clear(): void;
  write(text: string): void;
  size(): { rows: number; cols: number };
  changed(link: Link): void;
}

export class Connection {
  readonly #screen: Screen;
  #socket: WebSocket | undefined;
  #state: Link["state"] = "connecting";
  #timer: ReturnType<typeof setTimeout> | undefined;
  #failures = 0;
  #resume: boolean;
  /** Questions in the scrollback were answered long ago. To answer again would type into the shell. */
  #isReplaying = false;
  /** Blocks that were clicked before the first shell was there. */
  #waiting = "";

  constructor(screen: Screen, resume: boolean) {
    this.#screen = screen;
    this.#resume = resume;
    this.connect();
  }

  connect(): void {
    this.#letGo(AWAY);
    if (this.#state === "ended") this.#tell({ state: "connecting" });
    const socket = (this.#socket = new WebSocket(this.#screen.address(this.#resume)));
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      if (typeof data === "string") this.#screen.write(data);
      else this.#join(new TextDecoder().decode(data).includes("resumed"));
    };
    socket.onclose = ({ code, reason }) => {
      if (code !== FOR_GOOD) {
        this.drop(reason);
        return;
      }
      this.#resume = false;
      this.#tell({ state: "ended", reason });
    };
  }

  /** Gives up on the socket and tries another. A browser can take minutes to notice that one is dead. */
  drop(reason: string): void {
    if (this.#state === "ended") return;
    this.#letGo(AWAY);
    this.#tell({ state: "lost", reason });
    // A whole class loses a replica at once, and should not come back at once.
    const delay = Math.min(250 * 2 ** this.#failures++, LONGEST_DELAY) * (1 + Math.random() / 2);
    this.#timer = setTimeout(() => {
      this.connect();
    }, delay);
  }

  /** Tries now, if it is waiting to. */
  hurry(): void {
    if (this.#state === "lost") this.connect();
  }

  /** Keys. Those pressed while there is no shell are lost, rather than run later out of sight. */
  type(text: string): void {
    if (this.#isReplaying && REPORT.test(text)) return;
    this.#isReplaying = false;
    for (const [piece] of text.matchAll(PIECE)) this.#send(piece);
  }

  /** Types a block. Says whether it was taken. */
  run(text: string): boolean {
    if (this.#state === "connecting") this.#waiting += text;
    else if (this.#state === "open") this.type(text);
    else return false;
    return true;
  }

  resize(): void {
    const { rows, cols } = this.#screen.size();
    this.#send(`\x1b[8;${String(rows)};${String(cols)}t`);
  }

  close(shell: "keep" | "end"): void {
    this.#letGo(shell === "end" ? FOR_GOOD : AWAY);
    this.#state = "ended";
  }

  #join(isResumed: boolean): void {
    this.#failures = 0;
    this.#resume = true;
    this.#isReplaying = isResumed;
    this.#screen.clear();
    this.#tell({ state: "open" });
    this.resize();
    if (this.#waiting) this.type(this.#waiting);
    this.#waiting = "";
  }

  #send(text: string): void {
    if (this.#state === "open") this.#socket?.send(text);
  }

  #letGo(code: number): void {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(code);
    this.#socket = undefined;
  }

  #tell(link: Link): void {
    this.#state = link.state;
    this.#screen.changed(link);
  }
}
