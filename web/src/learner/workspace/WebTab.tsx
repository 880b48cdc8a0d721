import { ExternalLink, Globe, RotateCw, ShieldAlert } from "lucide-preact";
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Machine, serviceAddress } from "../../api/labs";
import { toError } from "../../lib/async";
import { Button, Empty, Phrase, Spinner } from "../../ui";
import type { Service } from "./services";

/** The page keeps its own origin, which is never the console's. It may not lead the console's window elsewhere. */
const SANDBOX = "allow-scripts allow-same-origin allow-forms allow-modals allow-downloads allow-popups";
const PROBE_PERIOD = 2000;

interface WebTabProps {
  machine: Machine;
  service: Service;
  isShown: boolean;
}

/** A machine's web page. */
export function WebTab({ machine, service, isShown }: WebTabProps): VNode {
  const { name, port, path } = service;
  const [visit, setVisit] = useState(0);
  let address: string;
  try {
    address = serviceAddress(machine, port, path, "frame");
  } catch (error) {
    return (
      <div class="standby">
        <Empty title={`${name} cannot be shown safely`} icon={ShieldAlert} tone="danger">
          <Phrase text={toError(error).message} />
        </Empty>
      </div>
    );
  }
  // Not a link, whose address somebody might copy and pass on with the token in it.
  const openApart = () => open(serviceAddress(machine, port, path, "tab"), "_blank", "noreferrer");
  if (!service.isFramed) {
    const action = (
      <Button variant="primary" icon={ExternalLink} onClick={openApart}>
        Open {name}
      </Button>
    );
    return (
      <div class="standby">
        <Empty title={`${name} opens in a tab of its own`} icon={Globe} action={action} />
      </div>
    );
  }
  return (
    <>
      <Frame key={visit} address={address} service={service} isShown={isShown} />
      <div class="desk-foot">
        <span class="grow truncate">
          Served by {machine.name}, on port {port}
        </span>
        <Button
          variant="ghost"
          size="small"
          icon={RotateCw}
          label={`Reload ${name}`}
          onClick={() => setVisit(visit + 1)}
        />
        <Button variant="ghost" size="small" icon={ExternalLink} label="Open in a new tab" onClick={openApart} />
      </div>
    </>
  );
}

/** It is loaded once it has been shown and something listens: a server may start long after its machine. */
function Frame({ address, service, isShown }: { address: string; service: Service; isShown: boolean }): VNode {
  const [state, setState] = useState<"unasked" | "silent" | "up">("unasked");
  const mustAsk = isShown && state !== "up";
  useEffect(() => {
    if (!mustAsk) return;
    const abort = new AbortController();
    let timer: ReturnType<typeof setTimeout> | undefined;
    const ask = async (from: string): Promise<void> => {
      const init = { method: "HEAD", credentials: "omit", signal: abort.signal } as const;
      const answer = await fetch(from, init).catch(() => undefined);
      if (abort.signal.aborted) return;
      // Whatever else is wrong, the frame shows it best.
      setState(answer?.status === 502 ? "silent" : "up");
      // By the ticket that the first answer gave, so that a visit is audited once.
      if (answer?.status === 502) timer = setTimeout(() => void ask(answer.url), PROBE_PERIOD);
    };
    void ask(address);
    return () => {
      abort.abort();
      clearTimeout(timer);
    };
  }, [address, mustAsk]);

  if (state === "up") {
    return (
      <iframe
        title={service.name}
        src={address}
        sandbox={SANDBOX}
        allow="clipboard-write"
        referrerpolicy="no-referrer"
      />
    );
  }
  return (
    <div class="standby" role="status">
      {state === "unasked" ? (
        <Spinner />
      ) : (
        <Empty title={`Nothing answers on port ${service.port} yet`} icon={Globe}>
          The page appears here as soon as something does.
        </Empty>
      )}
    </div>
  );
}
