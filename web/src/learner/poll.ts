import { useCallback, useEffect, useState } from "preact/hooks";
import { hasStatus, type Live } from "../api/labs";
import { type Resource, toError } from "../lib/async";
import { useVisible } from "../lib/hooks";

const LONGEST_DELAY = 10_000;

export interface Polled<T> extends Resource<T> {
  /** How many milliseconds the server's clock is ahead of the browser's. */
  skew: number;
}

/**
 * Follows a long poll, which must be wrapped in `useCallback`. It tries again unless the thing is gone or forbidden. A
 * hidden tab takes one answer, and waits for no more.
 */
export function useLongPoll<T extends Live>(poll: (after: string, signal: AbortSignal) => Promise<T>): Polled<T> {
  const [state, setState] = useState<{ poll: unknown; data?: T; error?: Error; skew?: number }>();
  const [attempt, setAttempt] = useState(0);
  const reload = useCallback(() => setAttempt((count) => count + 1), []);
  const isVisible = useVisible();

  useEffect(() => {
    const abort = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    const ask = (after: string, failures: number): void => {
      poll(after, abort.signal).then(
        (data) => {
          if (abort.signal.aborted) return;
          setState({ poll, data, skew: Date.parse(data.now) - Date.now() });
          if (isVisible) ask(data.version, 0);
        },
        (thrown: unknown) => {
          if (abort.signal.aborted) return;
          setState((last) => ({ ...(last?.poll === poll && last), poll, error: toError(thrown) }));
          const delay = Math.min(500 * 2 ** failures, LONGEST_DELAY) * (1 + Math.random() / 2);
          // With no version the answer comes at once, and so does the news that all is well again.
          if (!hasStatus(thrown, 403, 404)) timer = setTimeout(() => ask("", failures + 1), delay);
        },
      );
    };
    ask("", 0);
    addEventListener("online", reload, { signal: abort.signal });
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [poll, attempt, reload, isVisible]);

  const current = state?.poll === poll ? state : undefined;
  return { data: current?.data, error: current?.error, skew: current?.skew ?? 0, reload };
}
