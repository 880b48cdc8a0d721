import { BookOpen, Copy, Plus, Trash2 } from "lucide-preact";
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { copyScenario, deleteScenario, getScenarios, type ScenarioOutline } from "../api/labs";
import { toError } from "../lib/async";
import { useLive } from "../lib/live";
import { path } from "../lib/paths";
import { useParam } from "../lib/router";
import {
  Badge,
  Button,
  Card,
  type Column,
  Confirm,
  Empty,
  Link,
  LinkButton,
  Loaded,
  Page,
  SearchInput,
  Table,
  toast,
} from "../ui";
import { useMay } from "./rights";

export function Scenarios(): VNode {
  const scenarios = useLive(getScenarios, { period: 15_000 });
  const may = useMay();
  const [search, setSearch] = useParam("q");
  const sort = useParam("sort", "scenario");
  const [doomed, setDoomed] = useState<ScenarioOutline>();
  const copy = (id: string) =>
    void copyScenario(id).then(scenarios.reload, (error: unknown) => toast(toError(error).message, "danger"));

  const columns: Column<ScenarioOutline>[] = [
    {
      title: "Scenario",
      cell: ({ id, name, description }) => (
        <>
          <Link to={path`/scenarios/${id}`}>{name || id}</Link>
          <div class="muted small">{description}</div>
        </>
      ),
      sortKey: (row) => row.name,
    },
    {
      title: "Machines",
      cell: (row) => row.virtualmachines.flatMap((group) => Object.values(group)).join(", ") || "–",
    },
    {
      title: "Categories",
      cell: (row) => (
        <span class="row">
          {row.categories.map((category) => (
            <Badge key={category}>{category}</Badge>
          ))}
        </span>
      ),
      optional: true,
    },
    {
      title: "Actions",
      untitled: true,
      align: "end",
      cell: (row) => (
        <>
          {may("create", "scenarios") && (
            <Button
              variant="ghost"
              size="small"
              icon={Copy}
              label={`Duplicate ${row.name}`}
              onClick={() => copy(row.id)}
            />
          )}
          {may("delete", "scenarios") && (
            <Button
              variant="ghost"
              size="small"
              icon={Trash2}
              label={`Delete ${row.name}`}
              onClick={() => setDoomed(row)}
            />
          )}
        </>
      ),
    },
  ];
  const matches = ({ name, description, categories, tags }: ScenarioOutline) =>
    [name, description, ...categories, ...tags].join(" ").toLowerCase().includes(search.toLowerCase());
  const add = may("create", "scenarios") && (
    <LinkButton to="/scenarios/_new" variant="primary" icon={Plus}>
      Write a scenario
    </LinkButton>
  );
  return (
    <Page title="Scenarios" description="Steps that a learner reads beside their machines." actions={add}>
      <Loaded what="the scenarios" resource={scenarios}>
        {(rows) => (
          <>
            {rows.length > 0 && (
              <div class="row">
                <SearchInput label="Find a scenario" value={search} onValue={setSearch} />
              </div>
            )}
            <Card flush>
              <Table
                label="Scenarios"
                columns={columns}
                rows={rows.filter(matches)}
                rowKey={(row) => row.id}
                sort={sort}
                empty={
                  <Empty title={rows.length > 0 ? "No scenario matches" : "There are no scenarios"} icon={BookOpen}>
                    Write one here, or load a folder with <code>roadstead lab apply</code>.
                  </Empty>
                }
              />
            </Card>
          </>
        )}
      </Loaded>
      {doomed && (
        <Confirm
          title="Delete this scenario?"
          action="Delete scenario"
          onConfirm={() => deleteScenario(doomed.id).then(scenarios.reload)}
          onClose={() => setDoomed(undefined)}
        >
          <strong>{doomed.name}</strong> and its steps are gone for good.
        </Confirm>
      )}
    </Page>
  );
}
