// The tabs beside the text: which there are, which is chosen, and where a click types.

import { useMemo } from "preact/hooks";
import { type Machine, terminalAddress } from "../../api/labs";
import { named } from "../markdown/variables";
import { type Memory, useRemembered } from "../memory";
import { type Service, servicesOf } from "./services";
import { Shell } from "./shell";

/** The shell server allows one person 8 on a machine. */
const MOST_TERMINALS = 8;

export type Tab = { id: string; label: string; machine: Machine; isAdded: boolean } & (
  { kind: "terminal"; shell: Shell } | { kind: "web"; service: Service }
);

export interface Desk {
  tabs: Tab[];
  chosen: Tab | undefined;
  choose: (id: string) => void;
  /** Absent if the chosen tab's machine can have no more. */
  addTerminal: (() => void) | undefined;
  addPort: (machine: Machine, port: number) => void;
  close: (tab: Tab) => void;
  run: (machine: string, keys: string, focus: boolean) => void;
}

/** A tab that the person opened. `number` is a terminal's, or a port. */
interface Added {
  machine: string;
  kind: Tab["kind"];
  number: number;
}

const idOf = ({ machine, kind, number }: Added) => `${machine}/${kind}/${number}`;

/** A visitor's shells end when they leave. A learner's wait for them. */
export function useDesk(machines: Machine[], memory: Memory, isVisit: boolean): Desk {
  const [added, setAdded] = useRemembered<Added[]>(memory, "tabs", []);
  const [chosenId, choose] = useRemembered(memory, "tab", "");
  const shells = useMemo(() => new Map<string, Shell>(), []);

  const tab = (machine: Machine, kind: Tab["kind"], number: number, isAdded: boolean): Tab => {
    const id = idOf({ machine: machine.fields.id, kind, number });
    if (kind === "web") {
      const service = { name: `Port ${number}`, port: number, path: "", isFramed: true };
      return { id, label: onMachine(service.name, machine), machine, isAdded, kind, service };
    }
    const address = (resume: boolean) => terminalAddress(machine, `console-${number}`, resume);
    const shell = shells.get(id) ?? new Shell(id, memory, address, !isVisit);
    shells.set(id, shell);
    return { id, label: number > 1 ? `${machine.name} (${number})` : machine.name, machine, isAdded, kind, shell };
  };
  const onMachine = (name: string, machine: Machine) => (machines.length > 1 ? `${name} on ${machine.name}` : name);
  const tabs = machines.flatMap((machine): Tab[] => [
    tab(machine, "terminal", 1, false),
    ...servicesOf(machine.web_interfaces).map((service, index): Tab => {
      const id = `${machine.fields.id}/service/${index}`;
      return { id, label: onMachine(service.name, machine), machine, isAdded: false, kind: "web", service };
    }),
    ...added.filter((it) => it.machine === machine.fields.id).map((it) => tab(machine, it.kind, it.number, true)),
  ]);
  const chosen = tabs.find(({ id }) => id === chosenId) ?? tabs[0];

  const has = (wanted: Added) => tabs.some(({ id }) => id === idOf(wanted));
  const add = (wanted: Added): void => {
    if (!has(wanted)) setAdded([...added, wanted]);
    choose(idOf(wanted));
  };
  const spare = Array.from({ length: MOST_TERMINALS }, (_, index): Added => {
    return { machine: chosen?.machine.fields.id ?? "", kind: "terminal", number: index + 1 };
  }).find((it) => !has(it));

  return {
    tabs,
    chosen,
    choose,
    addTerminal:
      chosen &&
      spare &&
      (() => {
        add(spare);
        const opened = tab(chosen.machine, "terminal", spare.number, true);
        if (opened.kind === "terminal") opened.shell.focus();
      }),
    addPort: (machine, number) => add({ machine: machine.fields.id, kind: "web", number }),
    close: (closed) => {
      if (closed.kind === "terminal") closed.shell.outlivesPage = false;
      shells.delete(closed.id);
      choose(tabs[tabs.indexOf(closed) - 1]?.id ?? "");
      setAdded(added.filter((it) => idOf(it) !== closed.id));
    },
    run: (name, keys, focus) => {
      const machine = named(machines, name);
      // The terminal in view if it is that machine's, and else its first.
      const target = [chosen, ...tabs].find((it) => it?.kind === "terminal" && it.machine === machine);
      if (target?.kind !== "terminal") throw new Error(`This session has no machine called “${name}”.`);
      choose(target.id);
      if (!target.shell.run(keys)) throw new Error("The terminal is not connected, so nothing was typed.");
      // By then its tab is shown.
      if (focus) queueMicrotask(() => target.shell.focus());
    },
  };
}
