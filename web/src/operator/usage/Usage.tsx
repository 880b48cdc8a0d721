import "../operator.css";
import "./usage.css";

import { ChartColumn, Download } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { getUsage, type UsageReport } from "../../api/console";
import { download, toCsv } from "../../lib/download";
import { formatNumber, formatTime, MINUTE, SECOND } from "../../lib/format";
import { useNow } from "../../lib/hooks";
import { useLive } from "../../lib/live";
import { byScarcity, resourceName } from "../../lib/quantity";
import { useChoice } from "../../lib/router";
import { Button, Card, Empty, Loaded, Notice, Page, Segmented, Select, Stat, Table, type Column } from "../../ui";
import { NamespacePicker, useNamespace } from "../scope";
import { Bars, colourOf, nameOf } from "./Bars";
import { chartOf, PERIODS, rangeOf, unitOf, type Series } from "./series";

const DIMENSIONS = [
  { value: "group", label: "Group" },
  { value: "user", label: "User" },
  { value: "cluster", label: "Cluster" },
  { value: "flavor", label: "Flavor" },
  { value: "kind", label: "Kind" },
] as const;

const valuesOf = <T,>(options: readonly { value: T }[]): T[] => options.map(({ value }) => value);

export function Usage(): VNode {
  const namespace = useNamespace();
  const [period, setPeriod] = useChoice("period", valuesOf(PERIODS), "30-days");
  const [by, setBy] = useChoice("by", valuesOf(DIMENSIONS), "group");
  const { since, until, step } = rangeOf(period, useNow(MINUTE));
  const load = useCallback(
    (signal: AbortSignal) => getUsage({ namespace, by: [step, by], since, until }, signal),
    [namespace, step, by, since, until],
  );
  const usage = useLive(load, { period: 30 * SECOND, keep: true });
  const report = usage.data;
  const actions = (
    <>
      <NamespacePicker />
      <Button icon={Download} disabled={!report?.rows.length} onClick={() => report && save(report)}>
        Export CSV
      </Button>
    </>
  );
  return (
    <Page
      title="Usage"
      description="What was requested, times the hours that it was held. Days are in UTC."
      actions={actions}
    >
      <div class="row">
        <Select aria-label="Period" options={PERIODS} value={period} onValue={setPeriod} />
        <Segmented label="Add up by" options={DIMENSIONS} value={by} onValue={setBy} />
      </div>
      <Loaded what="the usage" resource={usage}>
        {(report) => (
          <>
            {Object.entries(report.behind).map(([cluster, time]) => (
              <Notice key={cluster} tone="warn">
                The use of {cluster} is known only up to {formatTime(time)}.
              </Notice>
            ))}
            {report.rows.length > 0 ? (
              <Report report={report} />
            ) : (
              <Card>
                <Empty title="Nothing was used in this period" icon={ChartColumn}>
                  Jobs, classes and reserved room are counted as they run.
                  {!report.allGroups && " You see the groups whose jobs you may list."}
                </Empty>
              </Card>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Report({ report }: { report: UsageReport }): VNode {
  const resources = byScarcity(Object.keys(report.total)).filter((resource) => resource !== "pods");
  const [resource, setResource] = useChoice("resource", resources, resources[0] ?? "pods");
  const chart = chartOf(report, resource);
  const title = DIMENSIONS.find(({ value }) => value === chart.dimension)?.label ?? "";
  const percent = ({ total }: Series): number =>
    (100 * (total.get(resource) ?? 0)) / (report.total[resource] ?? 1) || 0;
  const rows = chart.series.map((series, rank) => ({ ...series, rank }));
  const columns: Column<(typeof rows)[number]>[] = [
    {
      title,
      sortKey: nameOf,
      cell: (row) => (
        <span class="series-name">
          <i class="swatch" style={colourOf(row.rank)} />
          <span class="truncate">{nameOf(row)}</span>
        </span>
      ),
    },
    {
      title: `Share of ${resourceName(resource)}`,
      cell: (row) => (
        <div class="share">
          <span>{percent(row).toFixed(1)}%</span>
          <i style={{ width: `${percent(row)}%`, ...colourOf(row.rank) }} />
        </div>
      ),
    },
    ...resources.map((used): Column<Series> => {
      const hours = ({ total }: Series): number => total.get(used) ?? 0;
      return {
        title: unitOf(used),
        width: "10rem",
        align: "end",
        sortKey: hours,
        cell: (row) => formatNumber(hours(row)),
      };
    }),
  ];
  const options = resources.map((value) => ({ value, label: resourceName(value) }));
  return (
    <>
      <div class="grid stats">
        {resources.map((used) => (
          <Stat key={used} label={unitOf(used)} value={formatNumber(report.total[used] ?? 0)} />
        ))}
      </div>
      <Card
        title={`${unitOf(resource)} by ${chart.dimension}`}
        actions={<Segmented label="Resource" options={options} value={resource} onValue={setResource} />}
      >
        <Bars chart={chart} unit={unitOf(resource)} />
      </Card>
      <Card flush>
        <Table label="Totals" columns={columns} rows={rows} rowKey={({ name }) => name} virtual minWidth="48rem" />
      </Card>
    </>
  );
}

function save({ by, rows, total, since, until }: UsageReport): void {
  const resources = byScarcity(Object.keys(total));
  const cells = rows.map((row) => [
    ...by.map((field) => row[field] ?? ""),
    ...resources.map((used) => row.hours[used] ?? 0),
  ]);
  download(`usage-${since}-${until}.csv`, toCsv([[...by, ...resources.map(unitOf)], ...cells]), "text/csv");
}
