// A scenario's steps beside a session's machines, for its learner or for somebody who visits them.

import { ChevronLeft, Clock } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useCallback, useMemo } from "preact/hooks";
import { checkTask, getReading, type LabSession } from "../../api/labs";
import { useAsync } from "../../lib/async";
import { formatDuration, formatFull, MINUTE } from "../../lib/format";
import { useNow, useTitle } from "../../lib/hooks";
import { useParam } from "../../lib/router";
import { ThemeSwitch } from "../../shell/theme";
import { Badge, LinkButton, Loaded } from "../../ui";
import { type Lab, LabContext } from "../markdown/lab";
import { named } from "../markdown/variables";
import type { Memory } from "../memory";
import { STATES } from "../states";
import { useDesk } from "./desk";
import { Machines } from "./Machines";
import { Split } from "./Split";
import { Standby } from "./Standby";
import { Steps } from "./Steps";
import "./workspace.css";

const LAST_CALL = 10 * MINUTE;

interface WorkspaceProps {
  session: LabSession;
  skew: number;
  memory: Memory;
  back: { to: string; label: string };
  /** The buttons at the end of the top bar. */
  actions: ComponentChildren;
  /** Notices under it. */
  children?: ComponentChildren;
  /** Absent for a visitor. */
  learner?: {
    onStep: (step: number) => void;
    resume: ComponentChildren;
    finish: ComponentChildren;
  };
}

export function Workspace({ session, skew, memory, back, actions, children, learner }: WorkspaceProps): VNode {
  const { id, scenario, state, machines } = session;
  const reading = useAsync(useCallback((signal) => getReading(scenario, signal), [scenario]));
  const title = reading.data?.name ?? "Scenario";
  useTitle(title);
  // In the address, so that a reload returns to it even if the server has not heard of the move.
  const [asked, setAsked] = useParam("step");
  const wanted = /^[1-9]\d*$/.test(asked) ? Number(asked) - 1 : session.step;
  const step = Math.max(0, Math.min(wanted, (reading.data?.steps.length ?? 0) - 1));
  const go = (to: number): void => {
    setAsked(String(to + 1));
    learner?.onStep(to);
  };

  const desk = useDesk(machines, memory, !learner);
  const values = useMemo(() => ({ session: id, machines }), [id, machines]);
  const check = async (name: string, task: string) => {
    const machine = named(machines, name);
    if (!machine) throw new Error(`This session has no machine called “${name}”.`);
    return checkTask(machine, task);
  };
  // Pausing keeps the terminals open, since a shell waits only some minutes for its page.
  const hasMachines =
    state === "ready" || (state === "paused" && machines.some((it) => it.fields.status === "running"));
  const isUsable = state === "ready" || (hasMachines && !learner);
  const lab: Lab = {
    tasks: reading.data?.vm_tasks ?? [],
    memory,
    scenario,
    step,
    ...(isUsable && { run: desk.run, check }),
  };

  const text = (
    <section class="steps" aria-label="Instructions">
      <Loaded what="the scenario" resource={reading}>
        {(it) => (
          <Steps reading={it} values={values} furthest={session.furthest_step} onStep={go} finish={learner?.finish} />
        )}
      </Loaded>
    </section>
  );
  const tools = (
    <section class="desk" aria-label="Machines">
      {hasMachines && (
        <div class="desk-tabs" hidden={!isUsable}>
          <Machines desk={desk} />
        </div>
      )}
      {!isUsable && <Standby session={session} resume={learner?.resume} />}
    </section>
  );
  return (
    <LabContext.Provider value={lab}>
      <div class="workspace">
        <header class="workspace-bar">
          <LinkButton to={back.to} variant="ghost" icon={ChevronLeft}>
            {back.label}
          </LinkButton>
          <h1 class="truncate">{title}</h1>
          <Badge dot tone={STATES[state].tone}>
            {STATES[state].label}
          </Badge>
          <span class="grow" />
          {session.class_ends && <TimeLeft end={session.class_ends} skew={skew} />}
          <ThemeSwitch />
          {actions}
        </header>
        <aside class="workspace-notices">{children}</aside>
        <Split first={text} second={tools} />
      </div>
    </LabContext.Provider>
  );
}

function TimeLeft({ end, skew }: { end: string; skew: number }): VNode {
  const left = Date.parse(end) - useNow() - skew;
  const title = `The class closes on ${formatFull(end)}. Its machines are then destroyed.`;
  return (
    <span class="time-left toned" data-tone={left < LAST_CALL ? "danger" : "neutral"} title={title}>
      <Clock size={15} />
      {formatDuration(left)} left
      <span class="visually-hidden" role="status">
        {left < LAST_CALL && "The class closes in under ten minutes."}
      </span>
    </span>
  );
}
