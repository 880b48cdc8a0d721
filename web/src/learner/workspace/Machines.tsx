import { AArrowDown, AArrowUp, Accessibility, CircleAlert, Globe, Plus, SquareTerminal, X } from "lucide-preact";
import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { type Machine, originOf } from "../../api/labs";
import { toError, useAsync } from "../../lib/async";
import { Button, Dialog, Empty, Failure, Field, Input, Phrase, Spinner, Tabs } from "../../ui";
import { preferences, useRemembered } from "../memory";
import type { Desk, Tab } from "./desk";
import { WebTab } from "./WebTab";

const loadTerminal = () => import("./Terminal");

/** Terminals and web pages, as tabs. All stay alive while another is shown. */
export function Machines({ desk }: { desk: Desk }): VNode {
  const { tabs, chosen } = desk;
  const bar = useRef<HTMLDivElement>(null);
  const [portOn, setPortOn] = useState<Machine>();
  const focusTabs = () => bar.current?.querySelector<HTMLElement>("[aria-selected=true]")?.focus();
  if (!chosen) {
    return (
      <div class="standby">
        <Empty title="This scenario has no machines">There is only the text to read.</Empty>
      </div>
    );
  }
  const options = tabs.map(({ id, label, kind }) => ({
    value: id,
    label,
    icon: kind === "web" ? Globe : SquareTerminal,
  }));
  return (
    <>
      <div class="desk-bar" ref={bar}>
        <Tabs label="Terminals and web pages" options={options} value={chosen.id} onValue={desk.choose} />
        {chosen.isAdded && (
          <Button
            variant="ghost"
            size="small"
            icon={X}
            label={`Close ${chosen.label}`}
            onClick={() => desk.close(chosen)}
          />
        )}
        <span class="grow" />
        <Button variant="ghost" size="small" icon={Plus} disabled={!desk.addTerminal} onClick={desk.addTerminal}>
          Terminal
        </Button>
        <Button variant="ghost" size="small" icon={Plus} onClick={() => setPortOn(chosen.machine)}>
          Port
        </Button>
      </div>
      {tabs.map((tab) => (
        <div key={tab.id} class="desk-panel" role="tabpanel" aria-label={tab.label} hidden={tab !== chosen}>
          <Panel tab={tab} isShown={tab === chosen} onLeave={focusTabs} />
        </div>
      ))}
      {chosen.kind === "terminal" && <TerminalSettings />}
      {portOn && (
        <OpenPort machine={portOn} onOpen={(port) => desk.addPort(portOn, port)} onClose={() => setPortOn(undefined)} />
      )}
    </>
  );
}

function Panel({ tab, isShown, onLeave }: { tab: Tab; isShown: boolean; onLeave: () => void }): VNode {
  const loaded = useAsync(loadTerminal);
  try {
    originOf(tab.machine);
  } catch (error) {
    return (
      <div class="standby">
        <Empty title="This machine cannot be reached" icon={CircleAlert} tone="danger">
          <Phrase text={toError(error).message} />
        </Empty>
      </div>
    );
  }
  if (tab.kind === "web") return <WebTab machine={tab.machine} service={tab.service} isShown={isShown} />;
  if (loaded.data)
    return <loaded.data.Terminal shell={tab.shell} label={`Terminal on ${tab.label}`} onLeave={onLeave} />;
  return (
    <div class="standby">
      {/* A browser does not fetch a module again once that has failed. */}
      {loaded.error ? (
        <Failure what="the terminal" error={loaded.error} onRetry={() => location.reload()} />
      ) : (
        <Spinner />
      )}
    </div>
  );
}

function TerminalSettings(): VNode {
  const [size, setSize] = useRemembered(preferences, "fontSize", 14);
  const [isRead, setRead] = useRemembered(preferences, "screenReader", false);
  const look = { variant: "ghost", size: "small" } as const;
  return (
    <div class="desk-foot">
      <span class="grow truncate">
        <kbd>Ctrl</kbd> <kbd>M</kbd> leaves the terminal
      </span>
      <Button
        {...look}
        icon={Accessibility}
        label="Screen reader mode"
        aria-pressed={isRead}
        onClick={() => setRead(!isRead)}
      />
      <Button {...look} icon={AArrowDown} label="Smaller letters" onClick={() => setSize(Math.max(size - 1, 10))} />
      <Button {...look} icon={AArrowUp} label="Larger letters" onClick={() => setSize(Math.min(size + 1, 28))} />
    </div>
  );
}

function OpenPort(props: { machine: Machine; onOpen: (port: number) => void; onClose: () => void }): VNode {
  const [port, setPort] = useState("8080");
  const footer = (
    <Button type="submit" form="open-port" variant="primary">
      Open
    </Button>
  );
  return (
    <Dialog title={`Open a web page on ${props.machine.name}`} onClose={props.onClose} footer={footer}>
      <form
        id="open-port"
        onSubmit={(event) => {
          event.preventDefault();
          props.onOpen(Number(port));
          props.onClose();
        }}
      >
        <Field label="Port" hint="Where your server listens. Listening on 127.0.0.1 is enough.">
          <Input type="number" required autofocus min={1} max={65535} value={port} onValue={setPort} />
        </Field>
      </form>
    </Dialog>
  );
}
