// xterm, joined to a named shell. It is the heaviest part of the workspace, so it is loaded apart.

import { FitAddon } from "@xterm/addon-fit";
import { type ITheme, Terminal as Xterm } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { sentence } from "../../api/labs";
import { Button, Spinner } from "../../ui";
import { preferences, useRemembered } from "../memory";
import { Connection, type Link } from "./connection";
import type { Shell } from "./shell";

const THEME: ITheme = {
  background: "#071016",
  foreground: "#dbe7ed",
  cursor: "#55cdd0",
  cursorAccent: "#071016",
  selectionBackground: "#2a5b73",
  black: "#1d3242",
  red: "#f2837b",
  green: "#6bd69a",
  yellow: "#f0c674",
  blue: "#7cb3f5",
  magenta: "#c4adff",
  cyan: "#55cdd0",
  white: "#c9d7de",
  brightBlack: "#7d96a6",
  brightRed: "#ffa8a1",
  brightGreen: "#9be8ba",
  brightYellow: "#fbdc9a",
  brightBlue: "#a5ceff",
  brightMagenta: "#dacbff",
  brightCyan: "#8ce6e8",
  brightWhite: "#ffffff",
};

interface TerminalProps {
  shell: Shell;
  label: string;
  /** Moves the focus out, since the Tab key goes to the shell. */
  onLeave: () => void;
}

export function Terminal({ shell, label, onLeave }: TerminalProps): VNode {
  const box = useRef<HTMLDivElement>(null);
  const parts = useRef<{ xterm: Xterm; fit: () => void; connection: Connection }>(null);
  const [link, setLink] = useState<Link>({ state: "connecting" });
  const [fontSize] = useRemembered(preferences, "fontSize", 14);
  const [screenReaderMode] = useRemembered(preferences, "screenReader", false);

  useLayoutEffect(() => {
    const element = box.current;
    if (!element) return;
    const fontFamily = getComputedStyle(element).fontFamily;
    const xterm = new Xterm({ theme: THEME, fontFamily, lineHeight: 1.2, scrollback: 5000, minimumContrastRatio: 4.5 });
    const addon = new FitAddon();
    xterm.loadAddon(addon);
    xterm.open(element);
    // A hidden tab has no size, and its shell keeps the one that it had.
    const fit = () => element.clientWidth > 0 && addon.fit();
    const connection = new Connection(
      {
        address: (resume) => shell.address(resume),
        // In the stream, so that it follows output that is yet to be drawn.
        clear: () => xterm.write("\x1bc"),
        write: (text) => xterm.write(text),
        size: () => xterm,
        changed: (next) => {
          shell.noteLink(next);
          setLink(next);
        },
      },
      shell.isExpected,
    );
    xterm.onData((keys) => connection.type(keys));
    xterm.onResize(() => connection.resize());
    // The browser then copies the selection, where the shell would be interrupted.
    xterm.attachCustomKeyEventHandler(
      (it) => !isLeaving(it) && !(it.ctrlKey && it.key === "c" && xterm.hasSelection()),
    );

    const observer = new ResizeObserver(fit);
    observer.observe(element);
    const abort = new AbortController();
    addEventListener("offline", () => connection.drop(""), abort);
    addEventListener("online", () => connection.hurry(), abort);
    parts.current = { xterm, fit, connection };
    shell.attach({ connection, show: () => xterm.scrollToBottom(), focus: () => xterm.focus() });
    return () => {
      abort.abort();
      observer.disconnect();
      shell.attach(undefined);
      connection.close(shell.outlivesPage ? "keep" : "end");
      xterm.dispose();
    };
  }, [shell]);

  useEffect(() => {
    if (!parts.current) return;
    parts.current.xterm.options = { fontSize, screenReaderMode };
    parts.current.xterm.textarea?.setAttribute("aria-label", `${label}. Control M leaves it.`);
    parts.current.fit();
  }, [shell, label, fontSize, screenReaderMode]);

  const retry = (): void => {
    parts.current?.connection.connect();
    parts.current?.xterm.focus();
  };
  const leave = (event: KeyboardEvent): void => {
    if (!isLeaving(event)) return;
    event.preventDefault();
    onLeave();
  };
  return (
    <div class="terminal-pane" data-link={link.state} onKeyDown={leave}>
      <div ref={box} class="terminal-box" />
      <div role="status">
        {link.state !== "open" && (
          <div class="terminal-status">
            {link.state !== "ended" && <Spinner />}
            <span>{describe(link)}</span>
            {link.state !== "connecting" && (
              <Button size="small" onClick={retry}>
                {link.state === "ended" ? "Connect again" : "Try now"}
              </Button>
            )}
          </div>
        )}
      </div>
    </div>
  );
}

/** Control M is Enter to a shell, so nothing is lost by taking it. */
function isLeaving(event: KeyboardEvent): boolean {
  return event.ctrlKey && !event.altKey && event.key === "m";
}

function describe(link: Link): string {
  if (link.state === "ended") return sentence(link.reason || "the shell has ended");
  if (link.state !== "lost") return "Connecting…";
  // Each try that fails while it is offline comes with no reason of its own.
  const cause = navigator.onLine ? link.reason || "the connection was lost" : "this computer is offline";
  return `${sentence(cause)} Reconnecting…`;
}
