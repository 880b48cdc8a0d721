import { Compass, Unplug } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useErrorBoundary, useLayoutEffect, useState } from "preact/hooks";
import { start } from "../api/console";
import * as learner from "../learner/routes";
import { toError, useAsync } from "../lib/async";
import { match, type Params } from "../lib/paths";
import { navigate, usePlace } from "../lib/router";
import type { Route } from "../lib/routes";
import * as operator from "../operator/routes";
import * as organiser from "../organiser/routes";
import { Empty, Failure, LinkButton, Loading, Notice, Page, Toasts } from "../ui";
import { Frame } from "./Frame";
import { ConfigContext, useConfig, useSession } from "./session";
import { SignIn } from "./SignIn";

const ROUTES: Route[] = [...operator.routes, ...organiser.routes, ...learner.routes];

/** The whole console. */
export function App(): VNode {
  const { data, error } = useAsync(begin);
  if (!data) {
    return (
      <main class="page">{error ? <Failure what="the console" error={error} onRetry={reload} /> : <Loading />}</main>
    );
  }
  return (
    <ConfigContext.Provider value={data.config}>
      <Router failure={data.failure} />
      <Toasts />
    </ConfigContext.Provider>
  );
}

/** A sign-in that ends here changes the address, which the router must then read again. */
async function begin(): ReturnType<typeof start> {
  const started = await start();
  dispatchEvent(new PopStateEvent("popstate"));
  return started;
}

function reload(): void {
  location.reload();
}

function Router(props: { failure?: string }): VNode {
  const { path } = usePlace();
  const { labs } = useConfig();
  const session = useSession();
  const [failure, setFailure] = useState(props.failure);
  const [route, params] = find(path);
  // Whoever signed in next must not be told of it, nor shown what a page held for the last person.
  const person = JSON.stringify([session?.user?.username, session?.labs?.email]);
  const [firstPerson] = useState(person);
  useLayoutEffect(() => {
    if (person !== firstPerson) setFailure(undefined);
  }, [person, firstPerson]);

  if (path === "/sign-in") return session ? <Redirect to="/" /> : <SignIn failure={failure} />;
  if (path === "/" && !session?.user) {
    return session?.labs ? <Redirect to={learner.links[0]?.to ?? "/register"} /> : <SignIn failure={failure} />;
  }
  const isOff = route !== undefined && route.needs !== "user" && !labs;
  if (!route || isOff) {
    const page = isOff ? <LabsOff /> : <NotFound />;
    return session ? <Frame key={person}>{page}</Frame> : <main>{page}</main>;
  }
  if (route.needs !== "nobody" && !session?.[route.needs]) return <SignIn needs={route.needs} failure={failure} />;
  const page = <LazyPage key={path} route={route} params={params} />;
  if (route.frame !== "bare") return <Frame key={person}>{page}</Frame>;
  if (route.needs !== "nobody") return <LazyPage key={person + path} route={route} params={params} />;
  // A public page may sign somebody in, and then go on.
  return (
    <>
      {failure && <Notice tone="danger">{failure}</Notice>}
      {page}
    </>
  );
}

function find(path: string): [Route | undefined, Params] {
  for (const route of ROUTES) {
    const params = match(route.path, path);
    if (params) return [route, params];
  }
  return [undefined, {}];
}

/** The pages that have been imported, so that coming back to one does not flash. */
const pages = new Map<Route, unknown>();

function LazyPage({ route, params }: { route: Route; params: Params }): VNode {
  const { error } = useAsync(useCallback(async () => pages.set(route, await route.load()), [route]));
  const thrown: unknown = useErrorBoundary()[0];
  const failure = thrown ? toError(thrown) : error && new Error("The server cannot be reached, or has been upgraded.");
  // An import that failed, as after an upgrade, is tried again only by a new document.
  if (failure) return <Failure error={failure} onRetry={reload} />;
  const Shown = pages.get(route) as ((params: Params) => VNode) | undefined;
  return Shown ? <Shown {...params} /> : <Loading />;
}

function Redirect({ to }: { to: string }): null {
  useLayoutEffect(() => navigate(to, { replace: true }), [to]);
  return null;
}

function NotFound(): VNode {
  return (
    <Page title="Not found">
      <Empty title="There is no such page" icon={Compass} action={<LinkButton to="/">Go to the start</LinkButton>} />
    </Page>
  );
}

function LabsOff(): VNode {
  return (
    <Page title="Labs">
      <Empty title="Labs is turned off" icon={Unplug} action={<LinkButton to="/">Go to the start</LinkButton>}>
        Classes need <code>labs</code> among the <code>--components</code> of <code>roadstead run</code>.
      </Empty>
    </Page>
  );
}
