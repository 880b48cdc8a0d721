import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Connection } from "./connection";

class Socket {
  static all: Socket[] = [];
  readonly url: string;
  sent: string[] = [];
  closedWith?: number;
  onmessage?: (event: { data: unknown }) => void;
  onclose?: (event: { code: number; reason: string }) => void;

  constructor(url: string) {
    this.url = url;
    Socket.all.push(this);
  }

  send(text: string) {
    this.sent.push(text);
  }

  close(code: number) {
    this.closedWith = code;
  }
}

const SIZE = "\x1b[8;24;80t";
const last = () => Socket.all.at(-1);
const greet = (terminal: string) =>
  last()?.onmessage?.({ data: new TextEncoder().encode(JSON.stringify({ terminal })) });
const hangUp = (code: number) => last()?.onclose?.({ code, reason: "" });

function open() {
  const screen = { clear: vi.fn(), write: vi.fn(), changed: vi.fn(), size: () => ({ rows: 24, cols: 80 }) };
  return new Connection({ ...screen, address: (resume) => `resume=${String(resume)}` }, false);
}

beforeEach(() => {
  Socket.all = [];
  vi.useFakeTimers().stubGlobal("WebSocket", Socket);
});
afterEach(() => vi.useRealTimers().unstubAllGlobals());

test("a block that is clicked early waits for the shell, and one that is clicked while it is lost is refused", () => {
  const connection = open();
  expect(connection.run("ls\r")).toBe(true);
  greet("new");
  expect(last()?.sent).toEqual([SIZE, "ls\r"]);
  hangUp(1006);
  expect(connection.run("rm a\r")).toBe(false);
  vi.runAllTimers();
  greet("resumed");
  expect([last()?.url, last()?.sent]).toEqual(["resume=true", [SIZE]]);
});

test("questions in the scrollback are not answered again", () => {
  const connection = open();
  greet("resumed");
  for (const text of ["\x1b[3;5R", "\x1b[?1;2c", "\x1b]11;rgb:0/0/0\x1b\\", "\x1b[A", "\x1b[4;5R"])
    connection.type(text);
  expect(last()?.sent).toEqual([SIZE, "\x1b[A", "\x1b[4;5R"]);
});

test.each([
  [1000, 1],
  [1001, 2],
  [1012, 2],
])("after the close code %i there have been %i sockets", (code, sockets) => {
  open();
  hangUp(code);
  vi.runAllTimers();
  expect(Socket.all).toHaveLength(sockets);
});

test.each([
  ["keep", 4000],
  ["end", 1000],
] as const)("to %s the shell, it closes with %i and stays closed", (shell, code) => {
  const connection = open();
  connection.close(shell);
  connection.drop("");
  vi.runAllTimers();
  expect(Socket.all.map((socket) => socket.closedWith)).toEqual([code]);
});
