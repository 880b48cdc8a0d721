/** The fields of `next` that differ from `base`. Saving only those leaves alone what others have edited meanwhile. */
export function changes<T extends object>(base: T, next: T): Partial<T> {
  const differs = ([name, value]: [string, unknown]) => JSON.stringify(value) !== JSON.stringify(base[name as keyof T]);
  return Object.fromEntries(Object.entries(next).filter(differs)) as Partial<T>;
}
