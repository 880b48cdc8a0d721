import { useCallback, useEffect, useMemo } from "preact/hooks";
import { changeSession, hasStatus, type LabSession, pollSession } from "../../api/labs";
import { MINUTE, SECOND } from "../../lib/format";
import { Memory } from "../memory";
import { type Polled, useLongPoll } from "../poll";

/** A session as it changes, and what this tab remembers of it. A session that has ended is soon deleted. */
export function useLabSession(id: string): Polled<LabSession> & { memory: Memory; isOver: boolean } {
  const polled = useLongPoll(useCallback((after, signal) => pollSession(id, after, signal), [id]));
  const memory = useMemo(() => new Memory({ storage: "sessionStorage", key: `lab.${id}` }), [id]);
  const isOver = polled.data?.state === "over" || hasStatus(polled.error, 404);
  useEffect(() => {
    if (isOver) memory.forget();
  }, [isOver, memory]);
  return { ...polled, memory, isOver };
}

/** Keeps a session from ending while its page is open, so often that two calls in a row may be lost. */
export function useKeepAlive({ id, keepalive_seconds: lasts }: LabSession): void {
  useEffect(() => {
    // The long poll tells of any trouble.
    const tell = () => void changeSession(id, "keepalive").catch(() => undefined);
    const timer = setInterval(tell, Math.max(SECOND, Math.min((lasts * SECOND) / 4, MINUTE)));
    const abort = new AbortController();
    // A browser slows the timers of a tab that is out of sight.
    document.addEventListener("visibilitychange", tell, abort);
    addEventListener("online", tell, abort);
    tell();
    return () => {
      clearInterval(timer);
      abort.abort();
    };
  }, [id, lasts]);
}
