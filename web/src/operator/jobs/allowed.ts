import type { Job, Rights } from "../../api/console";

/** A task is cancelled by an edit of its sweep, and any other job by deleting it. */
export function mayCancel({ jobKind, task }: Pick<Job, "jobKind" | "task">, rights: Partial<Rights>): boolean {
  return (task ? rights.editSweeps : rights.cancel?.includes(jobKind)) ?? false;
}

/** Whether a sweep's failed tasks may be run again. */
export function mayRetry({ editSweeps = false, createJobs = false }: Partial<Rights>): boolean {
  return editSweeps && createJobs;
}
