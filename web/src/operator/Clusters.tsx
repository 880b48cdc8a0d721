import { Server } from "lucide-preact";
import type { VNode } from "preact";
import { getClusters, type Cluster } from "../api/console";
import { plural } from "../lib/format";
import { useLive } from "../lib/live";
import { withQuery } from "../lib/paths";
import { resourcesIn } from "../lib/quantity";
import { Card, Empty, Link, Loaded, Notice, Page, Phrase } from "../ui";
import { Health, sentence, Use } from "./parts";

export function Clusters(): VNode {
  return (
    <Page title="Clusters" description="The hub and its members. Use counts every pod, whoever made it.">
      <Loaded what="the clusters" resource={useLive(getClusters)}>
        {(clusters) =>
          clusters.length === 0 ? (
            <NoClusters />
          ) : (
            <div class="grid cluster-cards">
              {clusters.map((cluster) => (
                <ClusterCard key={cluster.metadata.name} cluster={cluster} />
              ))}
            </div>
          )
        }
      </Loaded>
    </Page>
  );
}

export function NoClusters(): VNode {
  return (
    <Empty title="No clusters yet" icon={Server}>
      Enrol one with <code>roadstead cluster add</code>.
    </Empty>
  );
}

function ClusterCard({ cluster }: { cluster: Cluster }): VNode {
  const { metadata, ready, message, version, nodes, jobs, capacity } = cluster;
  return (
    <Card title={metadata.name} actions={<Health cluster={cluster} />}>
      <p class="muted">
        {plural(nodes, "node")} ·{" "}
        <Link to={withQuery("/jobs", { cluster: metadata.name, state: "running" })}>{plural(jobs, "job")}</Link>
        {version && ` · Kubernetes ${version}`}
      </p>
      {!ready && (
        <Notice tone="warn">
          <Phrase text={sentence(message ?? "It has not answered yet")} /> Its figures are the last that were seen.
        </Notice>
      )}
      {resourcesIn([capacity]).map((resource) => (
        <Use key={resource} cluster={cluster} resource={resource} named />
      ))}
    </Card>
  );
}
