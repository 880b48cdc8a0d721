import { ChevronLeft, Printer } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { getHandout } from "../api/labs";
import { useAsync } from "../lib/async";
import { useTitle } from "../lib/hooks";
import { Button, LinkButton, Loaded } from "../ui";
import "./learner.css";
import { Markdown } from "./markdown/Markdown";

/** A whole scenario on one page, to keep. */
export function Handout({ id }: { id: string }): VNode {
  useTitle("Handout");
  const text = useAsync(useCallback((signal) => getHandout(id, signal), [id]));
  return (
    <main class="handout stack">
      <div class="row">
        <LinkButton to="/learn" variant="ghost" icon={ChevronLeft}>
          My classes
        </LinkButton>
        <span class="grow" />
        <Button icon={Printer} onClick={() => print()}>
          Print
        </Button>
      </div>
      <Loaded what="the handout" resource={text}>
        {(source) => <Markdown source={source} topHeading={1} />}
      </Loaded>
    </main>
  );
}
