import { createContext } from "preact";
import type { MachineTasks, TaskResult } from "../../api/labs";
import { Memory } from "../memory";

/** What the blocks of a text act on. Without `run` or `check`, as in a preview, they are only shown. */
export interface Lab {
  /** Types into a machine's terminal. Throws, with the reason, if it cannot. `focus` moves the keyboard there. */
  run?: (machine: string, keys: string, focus: boolean) => void;
  check?: (machine: string, task: string) => Promise<TaskResult>;
  tasks: MachineTasks[];
  memory: Memory;
  /** Tells one scenario's entries in `memory` from another's. */
  scenario: string;
  step: number;
}

export const LabContext = createContext<Lab>({ tasks: [], memory: new Memory(), scenario: "", step: 0 });

export function blockKey({ scenario, step }: Lab, block: number): string {
  return `${scenario}/${step}/${block}`;
}

/** A task has one result, wherever it is checked. */
export function taskKey({ scenario }: Lab, machine: string, task: string): string {
  return `${scenario}/task/${machine.toLowerCase()}/${task}`;
}
