import { useEffect, useState } from "preact/hooks";
import { follow, refresh, type Live } from "../api/console";
import type { Resource } from "./async";

interface LiveOptions {
  /** Milliseconds between loads. */
  period?: number;
  /** Goes on showing the data of the last `load` until the new one answers, so that a filter does not flash. */
  keep?: boolean;
}

/** As `useAsync`, but it stays current. Wrap `load` in `useCallback`. */
export function useLive<T>(load: (signal: AbortSignal) => Promise<T>, options: LiveOptions = {}): Resource<T> {
  const { period, keep = false } = options;
  const [state, setState] = useState<Live<T> & { load: unknown }>();
  useEffect(() => follow(load, (live) => setState({ ...live, load }), period), [load, period]);
  const isCurrent = state?.load === load;
  return {
    data: isCurrent || keep ? state?.data : undefined,
    error: isCurrent ? state.error : undefined,
    reload: refresh,
  };
}
