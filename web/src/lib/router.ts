/** The browser's location as state. Paths are within the console, without its base. */

import { useEffect } from "preact/hooks";
import { BASE, withQuery, type Query } from "./paths";
import { Store, useStore } from "./store";

export interface Place {
  path: string;
  query: URLSearchParams;
}

const read = (): Place => ({
  path: location.pathname.slice(BASE.length) || "/",
  query: new URLSearchParams(location.search),
});

const place = new Store(read());
const guards = new Set<{ question: string }>();

function mayLeaveFor(path: string): boolean {
  const [guard] = guards;
  return !guard || path === place.get().path || window.confirm(guard.question);
}

addEventListener("popstate", () => {
  const { path, query } = place.get();
  if (mayLeaveFor(read().path)) place.set(read());
  else history.pushState(null, "", BASE + withQuery(path, Object.fromEntries(query)));
});

addEventListener("beforeunload", (event) => {
  if (guards.size > 0) event.preventDefault();
});

export interface NavigateOptions {
  /** Takes the place of the current entry in the history. */
  replace?: boolean;
  /** Leaves without asking about unsaved work, as after saving it. */
  force?: boolean;
}

/** Goes to a page of the console. */
export function navigate(to: string, { replace = false, force = false }: NavigateOptions = {}): void {
  const url = new URL(BASE + to, location.origin);
  const path = url.pathname.slice(BASE.length);
  if (!force && !mayLeaveFor(path)) return;
  if (replace || url.href === location.href) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  if (path !== place.get().path) scrollTo(0, 0);
  place.set(read());
}

/** The current path and query. */
export function usePlace(): Place {
  return useStore(place);
}

/** Changes some of the query, with no new entry in the history. An empty value removes its name. */
export function setQuery(changes: Query): void {
  const { path, query } = place.get();
  navigate(withQuery(path, { ...Object.fromEntries(query), ...changes }), { replace: true });
}

/** State that is kept in the URL, where the fallback is left out. */
export function useParam(name: string, fallback = ""): [string, (value: string) => void] {
  const value = usePlace().query.get(name) ?? fallback;
  return [value, (next) => setQuery({ [name]: next === fallback ? undefined : next })];
}

/** As `useParam`, for one of a few values. Anything else in the URL reads as the fallback. */
export function useChoice<T extends string>(name: string, choices: readonly T[], fallback: T): [T, (value: T) => void] {
  const [value, set] = useParam(name, fallback);
  return [choices.find((choice) => choice === value) ?? fallback, set];
}

/** Asks before the page is left, for as long as there is unsaved work. */
export function useLeaveGuard(unsaved: boolean, question = "Leave this page? Your changes are not saved."): void {
  useEffect(() => {
    if (!unsaved) return;
    const guard = { question };
    guards.add(guard);
    return () => guards.delete(guard);
  }, [unsaved, question]);
}
