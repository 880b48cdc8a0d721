import { getPermissions, hasStatus, type May } from "../api/labs";
import { useAsync } from "../lib/async";

/** For hiding buttons. Until it is known, nothing is allowed. */
export function useMay(): May {
  return useAsync(getPermissions).data ?? (() => false);
}

/** A list that a page can do without, if the person's roles leave it out. */
export async function ifAllowed<T>(list: Promise<T[]>): Promise<T[]> {
  try {
    return await list;
  } catch (error) {
    if (hasStatus(error, 401, 403)) return [];
    throw error;
  }
}
