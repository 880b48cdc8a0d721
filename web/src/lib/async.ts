import { useCallback, useEffect, useRef, useState } from "preact/hooks";

/** Something that is fetched. With neither data nor an error it is still loading; with both, the data is stale. */
export interface Resource<T> {
  data: T | undefined;
  error: Error | undefined;
  /** Fetches it again, keeping the data meanwhile. */
  reload: () => void;
}

/** Whatever was thrown, as an Error. */
export function toError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

/**
 * Loads something, and again whenever `load` changes: wrap it in `useCallback`. An answer to an earlier `load` is never
 * shown.
 */
export function useAsync<T>(load: (signal: AbortSignal) => Promise<T>): Resource<T> {
  const [state, setState] = useState<{ load: unknown; data?: T; error?: Error }>();
  const [attempt, setAttempt] = useState(0);
  useEffect(() => {
    const abort = new AbortController();
    load(abort.signal).then(
      (data) => {
        if (!abort.signal.aborted) setState({ load, data });
      },
      (thrown: unknown) => {
        if (abort.signal.aborted) return;
        setState((last) => ({ load, data: last?.load === load ? last.data : undefined, error: toError(thrown) }));
      },
    );
    return () => abort.abort();
  }, [load, attempt]);
  const reload = useCallback(() => setAttempt((count) => count + 1), []);
  const current = state?.load === load ? state : undefined;
  return { data: current?.data, error: current?.error, reload };
}

export interface Action<Arguments extends unknown[]> {
  /** Starts it, unless it is under way. */
  run: (...args: Arguments) => void;
  busy: boolean;
  /** Why the last run failed. */
  error: Error | undefined;
}

/** Something that a person sets off, such as saving a form. */
export function useAction<Arguments extends unknown[]>(
  act: (...args: Arguments) => Promise<unknown>,
): Action<Arguments> {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const running = useRef(false);
  const run = (...args: Arguments): void => {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    const finish = (error?: Error): void => {
      running.current = false;
      setState({ busy: false, error });
    };
    act(...args).then(
      () => finish(),
      (thrown: unknown) => finish(toError(thrown)),
    );
  };
  return { run, busy: state.busy, error: state.error };
}
