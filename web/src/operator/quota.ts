/** Trees of quota as the rows of a table. */

import type { Quota } from "../api/console";

export interface QuotaRow {
  quota: Quota;
  depth: number;
  /** The names from the root down, which tell it from every other row. */
  key: string;
}

/** Each node, followed by those below it. */
export function flatten(quotas: readonly Quota[], depth = 0, above = ""): QuotaRow[] {
  return quotas.flatMap((quota) => {
    const key = `${above}/${quota.quotaKind}:${quota.metadata.name}`;
    return [{ quota, depth, key }, ...flatten(quota.children, depth + 1, key)];
  });
}
