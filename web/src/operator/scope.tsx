/** Which namespace the pages show, and what the person may do there. */

import type { VNode } from "preact";
import { useCallback, useEffect } from "preact/hooks";
import { getNamespaces, getRights, type Named, type Rights } from "../api/console";
import { useAsync } from "../lib/async";
import { useParam } from "../lib/router";
import { distinct } from "../lib/sort";
import { Select } from "../ui";

/** Milliseconds before rights that could not be had are asked for again. */
const PAUSE = 2000;

/** The chosen namespace, or none for all that the person may see. The sidebar carries it from page to page. */
export function useNamespace(): string | undefined {
  return useParam("namespace")[0] || undefined;
}

export function NamespacePicker(): VNode {
  const [namespace, setNamespace] = useParam("namespace");
  const { data } = useAsync(getNamespaces);
  const all = { value: "", label: data?.all === false ? "All my namespaces" : "All namespaces" };
  const options = [all, ...distinct([...(data?.names ?? []), namespace])];
  return <Select aria-label="Namespace" options={options} value={namespace} onValue={setNamespace} />;
}

/** Only for hiding buttons: the server checks again. Until the rights are known there are none. */
export function useRights(namespace: string | undefined): Partial<Rights> {
  const { data, error, reload } = useAsync(useCallback((signal) => getRights(namespace, signal), [namespace]));
  // An answer can cost many reviews, so only a failure is asked again.
  useEffect(() => {
    if (!error) return;
    const timer = setTimeout(reload, PAUSE);
    return () => clearTimeout(timer);
  }, [error, reload]);
  return data ?? {};
}

export function fullName({ namespace, name }: Named): string {
  return `${namespace}/${name}`;
}
