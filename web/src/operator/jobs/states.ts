/** The kinds and states of jobs. */

import type { JobKind, JobState } from "../../api/console";

export const KINDS: JobKind[] = ["Job", "Sweep", "JobSet", "PyTorchJob", "RayJob", "RayCluster", "AppWrapper"];

/** The states in which a job holds room. */
export const ADMITTED: JobState[] = ["Starting", "Running", "Stopping", "Unknown"];
export const FINISHED: JobState[] = ["Succeeded", "Failed"];
