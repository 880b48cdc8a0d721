import { Footprints, Hourglass } from "lucide-preact";
import type { VNode } from "preact";
import { path } from "../lib/paths";
import { useParam } from "../lib/router";
import { Alone } from "../learner/workspace/Alone";
import { useLabSession } from "../learner/workspace/session";
import { Workspace } from "../learner/workspace/Workspace";
import { Button, Empty, Failure, LinkButton, Loading, Notice } from "../ui";

/** A learner's session as staff see it: the step that they are on, and a shell of one's own on their machines. */
export function Visit({ event, id }: { event: string; id: string }): VNode {
  const { data: session, error, reload, skew, memory, isOver } = useLabSession(id);
  const [ownStep, setOwnStep] = useParam("step");
  const back = { to: path`/classes/${event}`, label: "Class" };
  if (isOver || !session) {
    const leave = <LinkButton to={back.to}>Back to the class</LinkButton>;
    return (
      <Alone title="A learner's session">
        {isOver ? (
          <Empty title="This session is over" icon={Hourglass} tone="neutral" action={leave} />
        ) : error ? (
          <Failure what="this session" error={error} onRetry={reload} />
        ) : (
          <Loading what="the session" />
        )}
      </Alone>
    );
  }
  const follow = ownStep && (
    <Button icon={Footprints} onClick={() => setOwnStep("")}>
      Follow the learner
    </Button>
  );
  return (
    <Workspace key={id} session={session} skew={skew} memory={memory} back={back} actions={follow}>
      <Notice tone="warn" title={`These are the machines of ${session.email || "a learner"}.`}>
        They are on step {session.step + 1}. You have a shell of your own, and whatever you open is audited.
      </Notice>
      {error && <Notice tone="danger">{error.message}</Notice>}
    </Workspace>
  );
}
