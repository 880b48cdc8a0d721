/** A log as it arrives, kept as the plain lines that a terminal would leave. */

export const MAX_LINES = 5000;
export const MAX_LINE_LENGTH = 4000;

/** Colours, titles and other escape sequences, then control characters but for the tab. */
// eslint-disable-next-line no-control-regex
const CONTROLS = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f]/g;

/** The last lines of a log. Its size is bounded, whatever is added. */
export class Lines {
  #whole: string[] = [];
  #rest = "";
  /** Whether earlier lines have been dropped. */
  isCut = false;

  add(piece: string): void {
    const lines = (this.#rest + piece).split("\n");
    this.#rest = shown(lines.pop() ?? "");
    this.isCut ||= this.#whole.length + lines.length > MAX_LINES;
    this.#whole = [...this.#whole, ...lines.slice(-MAX_LINES).map(plain)].slice(-MAX_LINES);
  }

  /** With the line that is not yet ended. */
  all(): string[] {
    return this.#rest ? [...this.#whole, plain(this.#rest)] : this.#whole;
  }
}

/** What follows the last carriage return that anything follows, as when a progress bar redraws itself. */
function shown(line: string): string {
  let end = line.length;
  while (line[end - 1] === "\r") end--;
  const start = end === 0 ? 0 : line.lastIndexOf("\r", end - 1) + 1;
  const text =
    end - start > MAX_LINE_LENGTH ? `${line.slice(start, start + MAX_LINE_LENGTH)}…` : line.slice(start, end);
  return end < line.length ? `${text}\r` : text;
}

function plain(line: string): string {
  return shown(line).replace(CONTROLS, "");
}
