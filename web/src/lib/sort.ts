export type SortKey = string | number | undefined;

const collator = new Intl.Collator("en", { numeric: true });

/** Compares names so that `task-2` comes before `task-10`. */
export function compareNames(a: string, b: string): number {
  return collator.compare(a, b);
}

/** A stably sorted copy. Items with no key come last in either direction. */
export function sortBy<T>(items: readonly T[], key: (item: T) => SortKey, descending = false): T[] {
  const sign = descending ? -1 : 1;
  return items
    .map((item) => ({ item, key: key(item) }))
    .sort(({ key: a }, { key: b }) => {
      if (a === b) return 0;
      if (a === undefined || b === undefined) return a === undefined ? 1 : -1;
      return sign * (typeof a === "number" && typeof b === "number" ? a - b : compareNames(String(a), String(b)));
    })
    .map(({ item }) => item);
}

/** The different names among some, in order. */
export function distinct(names: Iterable<string | undefined>): string[] {
  return [...new Set(names)].filter((name): name is string => Boolean(name)).sort(compareNames);
}
