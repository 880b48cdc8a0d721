import { useEffect, useState } from "preact/hooks";
import { readLog, type JobRef } from "../../api/console";
import { toError } from "../../lib/async";
import { useVisible } from "../../lib/hooks";
import { Lines } from "./lines";

/** How many of each pod's last lines are asked for. */
export const TAIL = 1000;
/** Milliseconds between drawings of a log that arrives quickly. */
const DRAW_PERIOD = 150;
/** Milliseconds before a log that broke off is read again. */
const PAUSE = 5000;

interface Reading {
  lines: string[];
  isCut: boolean;
  isOver: boolean;
  error?: Error;
}

/**
 * Reads a log, and from its start again whenever `turn` changes. So it does when it fails, or ends while it is followed,
 * since a proxy may have cut it or new pods may have come. The old lines stay until there are new ones. A hidden tab
 * follows nothing.
 */
export function useLog(source: JobRef, container: string, follow: boolean, turn: string): Reading {
  const [reading, setReading] = useState<Reading>({ lines: [], isCut: false, isOver: false });
  const isResting = !useVisible() && follow;
  useEffect(() => {
    if (isResting) return;
    const abort = new AbortController();
    let lines = new Lines();
    let drawing: ReturnType<typeof setTimeout> | undefined;
    let pausing: ReturnType<typeof setTimeout> | undefined;
    const draw = (isOver: boolean, error?: Error): void => {
      clearTimeout(drawing);
      drawing = undefined;
      if (abort.signal.aborted) return;
      setReading({ lines: lines.all(), isCut: lines.isCut, isOver, error });
      if (isOver && (follow || error)) pausing = setTimeout(begin, PAUSE);
    };
    const drawSoon = (): void => {
      drawing ??= setTimeout(() => draw(false), DRAW_PERIOD);
    };
    const read = async (): Promise<void> => {
      const fresh = new Lines();
      for await (const piece of readLog(source, { container, follow, tailLines: TAIL }, abort.signal)) {
        lines = fresh;
        lines.add(piece);
        drawSoon();
      }
    };
    const begin = (): void => {
      read().then(
        () => draw(true),
        (thrown: unknown) => draw(true, toError(thrown)),
      );
    };
    drawSoon();
    begin();
    return () => {
      abort.abort();
      clearTimeout(pausing);
    };
  }, [source, container, follow, turn, isResting]);
  return reading;
}
