import { ArrowRight, Flag, Hourglass, PartyPopper, Pause, Play, Power } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useContext, useRef, useState } from "preact/hooks";
import { changeSession, type LabSession, moveOn, recordStep, startSession } from "../../api/labs";
import { toError, useAction } from "../../lib/async";
import { formatDuration, plural, SECOND } from "../../lib/format";
import { path } from "../../lib/paths";
import { navigate, setQuery } from "../../lib/router";
import { Button, Confirm, Empty, Failure, LinkButton, Loading, Notice, toast } from "../../ui";
import { LabContext } from "../markdown/lab";
import type { Memory } from "../memory";
import { Alone } from "./Alone";
import { useKeepAlive, useLabSession } from "./session";
import { useTasks } from "./Steps";
import { Workspace } from "./Workspace";

const BACK = { to: "/learn", label: "My classes" };
const DESTROYS = "Your machines are destroyed, with all that is on them outside a lasting home folder.";

/** A learner's own session, from the line to its end. */
export function OwnSession({ id }: { id: string }): VNode {
  return <Followed key={id} id={id} />;
}

function Followed({ id }: { id: string }): VNode {
  const { data: session, error, reload, skew, memory, isOver } = useLabSession(id);
  const [isFinished, setFinished] = useState(false);
  if (session && isFinished) return <Finished session={session} />;
  if (isOver) {
    return (
      <Alone title="This session is over">
        <Empty title="This session is over" icon={Hourglass} tone="neutral" action={<Return />}>
          It was ended, its class closed, or its page was closed for too long. Your progress is kept.
        </Empty>
      </Alone>
    );
  }
  if (!session) {
    return (
      <Alone title="Scenario">
        {error ? <Failure what="this session" error={error} onRetry={reload} /> : <Loading what="the session" />}
        {error && <Return />}
      </Alone>
    );
  }
  // Staff may read any session, but this page would act as if it were theirs.
  if (!session.is_own) {
    const visit = (
      <LinkButton variant="primary" to={path`/classes/${session.event}`}>
        Go to the class
      </LinkButton>
    );
    return (
      <Alone title="Scenario">
        <Empty title="This is somebody else's session" action={visit} />
      </Alone>
    );
  }
  return (
    <Going session={session} skew={skew} memory={memory} onFinished={() => setFinished(true)}>
      {error && (
        <Notice tone="warn" title="Reconnecting…">
          {error.message} Your machines wait for up to {formatDuration(session.keepalive_seconds * SECOND)}.
        </Notice>
      )}
    </Going>
  );
}

interface GoingProps {
  session: LabSession;
  skew: number;
  memory: Memory;
  onFinished: () => void;
  children: ComponentChildren;
}

function Going({ session, onFinished, ...rest }: GoingProps): VNode {
  const { id, state, pause_seconds: pause, next_scenario: next } = session;
  useKeepAlive(session);
  const [isEnding, setEnding] = useState(false);
  const change = useAction((to: "pause" | "resume") =>
    changeSession(id, to).catch((error: unknown) => toast(toError(error).message, "danger")),
  );
  // One at a time, so that the last move is the one that the server keeps.
  const moves = useRef<Promise<unknown>>(Promise.resolve());
  const record = (step: number): Promise<unknown> => {
    const recorded = moves.current.then(() => recordStep(id, step));
    moves.current = recorded.catch(() => undefined);
    return recorded;
  };
  const goesOn = next !== null && session.keeps_machines;
  const finish = async (step: number): Promise<void> => {
    await record(step);
    setQuery({ step: undefined });
    if (goesOn) {
      await moveOn(id, next);
    } else {
      await changeSession(id, "finished");
      onFinished();
    }
  };

  const isPaused = state === "paused";
  const toggle = (variant: "default" | "primary") => (
    <Button
      variant={variant}
      icon={isPaused ? Play : Pause}
      busy={change.busy}
      title={
        isPaused ? undefined : `Keeps your machines for ${formatDuration((pause ?? 0) * SECOND)} while you are away`
      }
      onClick={() => change.run(isPaused ? "resume" : "pause")}
    >
      {isPaused ? "Resume" : "Pause"}
    </Button>
  );
  const actions = (
    <>
      {(isPaused || (pause !== null && state === "ready")) && toggle("default")}
      <Button icon={Power} onClick={() => setEnding(true)}>
        End
      </Button>
      {isEnding && (
        <Confirm
          title="End this session?"
          action="End session"
          onConfirm={() => changeSession(id, "finished").then(() => navigate(BACK.to))}
          onClose={() => setEnding(false)}
        >
          {state === "waiting" ? "You lose your place in line." : DESTROYS} You can start the scenario again.
        </Confirm>
      )}
    </>
  );
  const learner = {
    onStep: (step: number) => void record(step),
    resume: toggle("primary"),
    finish: <Finish goesOn={goesOn} onFinish={finish} />,
  };
  return <Workspace session={session} back={BACK} actions={actions} learner={learner} {...rest} />;
}

function Finish({ goesOn, onFinish }: { goesOn: boolean; onFinish: (step: number) => Promise<void> }): VNode {
  const { step } = useContext(LabContext);
  const { all, passed } = useTasks();
  const [isAsking, setAsking] = useState(false);
  const left = all.length - passed;
  return (
    <>
      <Button variant="primary" icon={Flag} onClick={() => setAsking(true)}>
        Finish
      </Button>
      {isAsking && (
        <Confirm
          title="Finish this scenario?"
          action={goesOn ? "Go to the next" : "Finish"}
          danger={false}
          onConfirm={() => onFinish(step)}
          onClose={() => setAsking(false)}
        >
          {left > 0 && <strong>{plural(left, "task has", "tasks have")} not passed a check. </strong>}
          {goesOn ? "You keep your machines for the course's next scenario." : DESTROYS}
        </Confirm>
      )}
    </>
  );
}

function Finished({ session: { course, access_code, next_scenario: scenario } }: { session: LabSession }): VNode {
  const start = useAction(async (scenario: string) =>
    navigate(path`/learn/${await startSession({ course, scenario, access_code: access_code ?? undefined })}`),
  );
  const actions = (
    <div class="row">
      <Return variant={scenario ? "default" : "primary"} />
      {scenario && (
        <Button variant="primary" icon={ArrowRight} busy={start.busy} onClick={() => start.run(scenario)}>
          Next scenario
        </Button>
      )}
    </div>
  );
  return (
    <Alone title="Scenario completed">
      <Empty title="Scenario completed" icon={PartyPopper} tone="ok" action={actions}>
        Well done. Your progress is saved.
      </Empty>
      {start.error && <Notice tone="danger">{start.error.message}</Notice>}
    </Alone>
  );
}

function Return({ variant = "primary" }: { variant?: "default" | "primary" }): VNode {
  return (
    <LinkButton to={BACK.to} variant={variant}>
      Back to your classes
    </LinkButton>
  );
}
