import { Download, WrapText } from "lucide-preact";
import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { readLog, type Job, type JobRef } from "../../api/console";
import { useAction } from "../../lib/async";
import { download } from "../../lib/download";
import { formatNumber, plural } from "../../lib/format";
import { useSettled } from "../../lib/hooks";
import { Button, Card, Input, Notice, SearchInput } from "../../ui";
import { MAX_LINES } from "./lines";
import { ADMITTED } from "./states";
import { TAIL, useLog } from "./useLog";

/** A job's log, followed while it runs. It stays at the end unless the reader scrolls away. */
export function Log({ source, job }: { source: JobRef; job: Job }): VNode {
  const [search, setSearch] = useState("");
  const [typed, setTyped] = useState("");
  const [wraps, setWraps] = useState(true);
  const container = useSettled(typed.trim(), 400);
  const follow = ADMITTED.includes(job.state);
  const { lines, isCut, isOver, error } = useLog(source, container, follow, `${job.attempts}/${job.state}`);
  const wanted = search.trim().toLowerCase();
  const text = (wanted ? lines.filter((line) => line.toLowerCase().includes(wanted)) : lines).join("\n");
  const save = useAction(async () => {
    const pieces = [];
    for await (const piece of readLog(source, { container })) pieces.push(piece);
    download(`${job.metadata.name}.log`, pieces.join(""));
  });

  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo({ top: box.current.scrollHeight });
  }, [text, wraps]);
  const noteScroll = ({
    currentTarget: { scrollHeight, scrollTop, clientHeight },
  }: {
    currentTarget: Element;
  }): void => {
    isAtEnd.current = scrollHeight - scrollTop - clientHeight < 24;
  };

  const actions = (
    <>
      <SearchInput label="Filter lines" value={search} onValue={setSearch} />
      <Input class="container-name" aria-label="Container" placeholder="Container" value={typed} onValue={setTyped} />
      <Button icon={WrapText} label="Wrap long lines" aria-pressed={wraps} onClick={() => setWraps(!wraps)} />
      <Button icon={Download} label="Download the whole log" busy={save.busy} onClick={() => save.run()} />
    </>
  );
  const failure = save.error ?? error;
  const blank =
    lines.length > 0 ? "No line matches." : isOver && !follow ? "There is nothing in the log." : "Waiting for output…";
  const extent = isCut ? `the last ${formatNumber(MAX_LINES)}` : `from the last ${formatNumber(TAIL)} of each pod`;
  return (
    <Card title="Log" actions={actions} flush class="log">
      {failure && <Notice tone="warn">{failure.message}</Notice>}
      <pre ref={box} role="group" aria-label="Lines of the log" tabIndex={0} data-wraps={wraps} onScroll={noteScroll}>
        {text || (!error && <span>{blank}</span>)}
      </pre>
      <div class="row bar-row muted">
        <span>{lines.length < TAIL ? plural(lines.length, "line") : `${plural(lines.length, "line")}: ${extent}`}</span>
        {follow && !error && (
          <span class="row">
            <span class="dot" data-tone="ok" />
            Following
          </span>
        )}
      </div>
    </Card>
  );
}
